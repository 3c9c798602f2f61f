"""The difference between two readings of a database's declarations."""

from collections.abc import Iterator
from dataclasses import dataclass

from pg_retention.policy_file.declarations import Declarations
from pg_retention.server import Row

Key = tuple[str, str]


@dataclass
class Change:
    object: str
    name: str
    change: str
    before: Row | None = None
    after: Row | None = None
    needs_approval: bool = False
    # For a policy: the rows that its plan covers, cascades included. None if not counted.
    expired_before: int | None = None
    expired_after: int | None = None


def subject_key(subject: Row) -> Key:
    return "subject", f"{subject['kind']} of {subject['target']} ({subject['id']})"


def link_key(link: Row) -> Key:
    through = link.get("foreign_key") or link.get("match")
    return "link", f"{link['parent']} to {link['child']}" + (f" ({through})" if through else "")


def by_key(declarations: Declarations) -> dict[Key, Row]:
    return {
        **{("setting", name): {"value": value} for name, value in declarations.settings.items()},
        **{subject_key(subject): subject for subject in declarations.subjects},
        **{link_key(link): link for link in declarations.links},
        **{("policy", name): keys for name, keys in declarations.policies.items()},
    }


def between(before: Declarations, after: Declarations) -> Iterator[Change]:
    olds, news = by_key(before), by_key(after)
    for key in news | olds:
        old, new = olds.get(key), news.get(key)
        if old != new:
            # A setting that is absent is at its default.
            verb = "add" if old is None else "drop" if new is None else "change"
            yield Change(*key, "change" if key[0] == "setting" else verb, old, new)
