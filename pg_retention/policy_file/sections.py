"""The sections of a policy file.

Reading, patterns, applying and printing all work from this table, so a new kind of declaration
needs only an entry here. A section's keys are the arguments of its SQL function.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pg_retention.server import Row

POLICY_TYPES = ("delete", "clear", "partition")

# By section, its entries. An entry has the arguments of one call, and a policy's also its `type`.
# A section that a file does not mention has no key here.
Declarations = dict[str, list[Row]]


@dataclass(frozen=True)
class Section:
    key: str
    # Written as [KEY], [[KEY]] or [KEY.NAME]; or worked out from the other sections.
    shape: Literal["single", "list", "named", "derived"]
    # The function that declares an entry. It may have {type} in it.
    setter: str
    # What the database has, with a column for each key.
    stored: str
    name_of: Callable[[Row], str] = lambda keys: str(keys["name"])
    # The function that forgets an entry, if --drop-missing may do so.
    dropper: str | None = None
    # The keys that name tables, and so may be patterns.
    tables: tuple[str, ...] = ()
    # The keys that tell one entry from another.
    identity: tuple[str, ...] = ()
    # Whether a file that does not mention the section leaves the database's entries alone.
    is_optional: bool = False
    # Whether an entry is about a whole partitioned table, whichever partition it names.
    is_of_root: bool = False
    # Whether declaring an entry blocks the application's writes until the transaction ends.
    locks_tables: bool = False
    # The entries that need no new declaration, for a section where that takes long.
    settled: str | None = None

    def header(self, name: str = "NAME") -> str:
        forms = {"list": f"[[{self.key}]]", "named": f"[{self.key}.{name}]"}
        return forms.get(self.shape, f"[{self.key}]")

    def setter_of(self, keys: Row) -> str:
        return self.setter.format(type=keys.get("type"))

    def about(self, keys: Row) -> str:
        return f"{self.key} {self.name_of(keys)}".strip()


def _link_name(keys: Row) -> str:
    through = keys.get("foreign_key") or keys.get("match")
    return f"{keys['parent']} to {keys['child']}" + (f" ({through})" if through else "")


def _rule_name(keys: Row) -> str:
    through = f" ({keys['id']})" if keys.get("id") else ""
    return f"for {keys['kind']} in {keys['target']}{through}"


SETTINGS = Section(
    "settings",
    "single",
    "configure",
    "SELECT name, value FROM retention.settings WHERE value IS DISTINCT FROM default_value",
    name_of=lambda keys: "",
)
SUBJECT = Section(
    "subject",
    "list",
    "set_subject",
    # A subject that only follows a key comes and goes with that key.
    "SELECT * FROM retention.subjects WHERE declared ORDER BY position",
    name_of=lambda keys: f"{keys['kind']} of {keys['target']} ({keys['id']})",
    dropper="drop_subject",
    tables=("target",),
    identity=("target", "kind", "id"),
)
LINK = Section(
    "link",
    "list",
    "set_link",
    "SELECT * FROM retention.links ORDER BY parent, child, foreign_key",
    name_of=_link_name,
    dropper="drop_link",
    tables=("parent", "child"),
    identity=("parent", "child", "foreign_key", "match"),
)
MINIMUM = Section(
    "minimum",
    "named",
    "set_minimum",
    "SELECT name, target, arguments FROM retention.minimums ORDER BY name",
    dropper="drop_minimum",
    tables=("target",),
    identity=("name",),
    is_optional=True,
)
POLICY = Section(
    "policy",
    "named",
    "set_{type}_policy",
    # The policy that expires an archive's rows belongs to the archive, and no file declares it.
    "SELECT name, type, target, arguments FROM retention.policies"
    " WHERE NOT EXISTS (SELECT FROM retention.archives WHERE archive = name) ORDER BY name",
    dropper="drop_policy",
    tables=("target",),
    identity=("name",),
)
# Written as a policy's key `archive`.
ARCHIVE = Section(
    "archive",
    "derived",
    "set_archive",
    "SELECT DISTINCT policy, schema, keep FROM retention.archives WHERE is_active ORDER BY policy",
    name_of=lambda keys: f"of {keys['policy']}",
    dropper="drop_archive",
    identity=("policy",),
    is_optional=True,
)
ERASURE = Section(
    "erasure",
    "list",
    "set_erasure_rule",
    "SELECT target, kind, action, arguments FROM retention.erasure_rules ORDER BY kind, target, id",
    name_of=_rule_name,
    dropper="drop_erasure_rule",
    tables=("target",),
    identity=("target", "kind", "id"),
    is_optional=True,
)
GUARD = Section(
    "guard",
    "list",
    "guard",
    "SELECT target FROM retention.guards ORDER BY target",
    name_of=lambda keys: f"on {keys['target']}",
    dropper="unguard",
    tables=("target",),
    identity=("target",),
    is_optional=True,
    is_of_root=True,
    locks_tables=True,
    settled="SELECT target FROM retention.guards WHERE complete AND author = current_user",
)
SCHEDULE = Section(
    "schedule",
    "single",
    "schedule",
    "SELECT after AS arguments FROM retention.policy_history WHERE change = 'scheduled'"
    " AND change_id = (SELECT max(change_id) FROM retention.policy_history"
    " WHERE object = 'schedule')",
    name_of=lambda keys: "",
)
PATTERN = Section(
    "pattern",
    "derived",
    "set_pattern",
    "SELECT * FROM retention.patterns ORDER BY object, name",
    name_of=lambda keys: f"{keys['object']} {keys['name']}",
    dropper="drop_pattern",
    identity=("object", "name"),
)

# In the order in which they are declared. They are dropped in the opposite order.
SECTIONS = {
    section.key: section
    for section in (
        SETTINGS,
        SUBJECT,
        LINK,
        MINIMUM,
        POLICY,
        ARCHIVE,
        ERASURE,
        GUARD,
        SCHEDULE,
        PATTERN,
    )
}
IN_FILE = {key: section for key, section in SECTIONS.items() if section.shape != "derived"}
