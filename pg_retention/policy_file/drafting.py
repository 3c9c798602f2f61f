"""From the rows of retention.suggest() to the text of a draft."""

import textwrap
from collections.abc import Iterator

from pg_retention.policy_file.writing import literal
from pg_retention.server import Row

_WIDTH = 100
# Remarks begin with "##", so they are still comments once an editor has uncommented a block.
_PREFACE = """\
## A draft from "pg-retention suggest", largest tables first. As it stands, it removes nothing.
## It is made of guesses: check each against what the application does.
##
## To take up a suggestion, remove the "# " from its lines and replace each "?". A policy needs the
## links that it names. "pg-retention apply FILE" then shows what would go, and changes nothing.
## Subjects only let holds find rows, so those that seem sure are not commented out.

## Scheduled purges record who acts, and under which written policy.
# [settings]
# actor = "system:retention"
# policy_ref = "retention-v1"

# [schedule]
"""


def as_draft(suggestions: list[Row]) -> str:
    return "\n".join([_PREFACE, *("\n".join(_lines(row)) + "\n" for row in suggestions)])


def _lines(row: Row) -> Iterator[str]:
    if row["finding"] == "table":
        yield f"## ==== {_legible(row['target'])} ".ljust(_WIDTH // 2, "=")
    remark = _legible(" ".join(row["evidence"]))
    for line in textwrap.wrap(remark, _WIDTH - 3, break_long_words=False, break_on_hyphens=False):
        yield f"## {line}"
    if row["arguments"]:
        keys, mark = dict(row["arguments"]), "" if row["is_active"] else "# "
        is_policy = row["finding"] == "policy"
        yield mark + (f"[policy.{keys.pop('name')}]" if is_policy else f"[[{row['finding']}]]")
        yield from (f"{mark}{key} = {literal(value)}" for key, value in keys.items())


def _legible(text: str) -> str:
    """A line break in a table's name must not end the comment."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
