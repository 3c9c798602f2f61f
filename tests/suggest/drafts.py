"""Reading the rows of retention.suggest(), and taking up a draft as its reader would."""

import re


class Draft:
    def __init__(self, db, arguments=""):
        self.rows = db.rows(f"SELECT * FROM retention.suggest({arguments})")

    def of(self, finding, table=None):
        return [
            row
            for row in self.rows
            if row.finding == finding and table in (None, row.target.removeprefix("public."))
        ]

    def policy(self, table):
        """The keys of the table's policy but for its name and target, or None."""
        for row in self.of("policy", table):
            return {k: v for k, v in row.arguments.items() if k not in ("name", "target")}
        return None

    def links(self):
        return {
            tuple(row.arguments[end].removeprefix("public.") for end in ("parent", "child")): {
                k: v for k, v in row.arguments.items() if k not in ("parent", "child")
            }
            for row in self.of("link")
        }

    def subjects(self, active=True):
        return {
            (row.target.removeprefix("public."), row.arguments["kind"], row.arguments["id"])
            for row in self.of("subject")
            if row.is_active == active
        }

    def evidence(self, finding, table):
        return " ".join(line for row in self.of(finding, table) for line in row.evidence)


def taken_up(draft, *sections, days=90):
    """The draft with every block uncommented whose header begins with one of these."""
    blocks = [
        re.sub(r"(?m)^# ", "", block).replace("? days", f"{days} days")
        if any(f"\n# {section}" in f"\n{block}" for section in sections)
        else block
        for block in draft.split("\n\n")
    ]
    return "\n\n".join(blocks)
