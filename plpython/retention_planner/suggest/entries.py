"""One row of retention.suggest()."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TypedDict

from .schema import Table

# Stands for what only the reader can decide. No declaration accepts it.
UNDECIDED = "?"


class Entry(TypedDict):
    target: str
    # "table", or the section of the policy file: "policy", "link", "subject" or "erasure".
    finding: str
    # The section's keys, as the text of a JSON object, since jsonb would reorder them.
    arguments: str | None
    # Whether it stands in the draft as it is. All that could remove a row is commented out.
    is_active: bool
    # For a policy, the table's rows that 30, 90 and 365 days would remove.
    would_remove: list[int] | None
    evidence: list[str]


def entry(
    table: Table,
    finding: str,
    arguments: Mapping[str, object] | None,
    evidence: list[str],
    *,
    is_active: bool = False,
    would_remove: list[int] | None = None,
) -> Entry:
    """An argument of None is left out."""
    given = {key: value for key, value in (arguments or {}).items() if value is not None}
    return {
        "target": table.name,
        "finding": finding,
        "arguments": json.dumps(given, ensure_ascii=False) if given else None,
        "is_active": is_active,
        "would_remove": would_remove,
        "evidence": evidence,
    }


def size(amount: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if amount < 10 * 1024:
            return f"{amount:,.0f} {unit}"
        amount /= 1024
    return f"{amount:,.0f} TB"


def rows(count: int, is_exact: bool) -> str:
    """An estimate is rounded, so that it claims no more than a sample can tell."""
    if is_exact or count == 0:
        return f"{count:,} {'row' if count == 1 else 'rows'}"
    return f"about {round(count, 2 - len(str(count))):,} rows"
