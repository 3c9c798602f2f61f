"""Which rows are finished, so that a policy leaves queued and running work alone."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..base.sql import literal
from .names import having
from .samples import Counts
from .schema import Column, Table

# Only these words ever leave a state column, so a draft shows nothing else that a row holds.
_FINISHED = (
    "abandoned|aborted|archived|bounced|cancell?ed|closed|completed?|crashed|dead|declined|deleted"
    "|delivered|discarded|done|ended|error|errored|expired|failed|failure|finished|fulfilled"
    "|ignored|killed|processed|refunded|rejected|removed|resolved|revoked|sent|skipped|succeeded"
    "|success|successful|terminated|timed_out|timeout|void|voided"
)
# A word before one of those changes it, but "upstream_failed" is still a failure.
_FINISHED_VALUE = f"^({_FINISHED}|(upstream|permanently)_failed)$"
_STATE = having("(status|state|phase|stage|outcome)(_type|_name)?$")
_FLAG = re.compile("(is_|has_|was_)?(done|finished|completed?|processed|closed|resolved|delivered)")


class Finished(NamedTuple):
    # None where a column looks like a state but its values are not understood.
    only_if: str | None
    evidence: str


def may_be_state(column: Column) -> bool:
    if column.type == "boolean":
        return bool(_FLAG.fullmatch(column.words))
    is_named = bool(_STATE.search(column.words))
    return is_named and (column.labels is not None or column.family in ("text", "number"))


def prefix(column: Column) -> str:
    return f"state {len(column.name)} {column.name} "


def finished_value(column: Column) -> tuple[str, str]:
    """The column's value as text, and a test that it is one of the words for finished."""
    value = f'substr({column.sql}::text, 1, 30) COLLATE "C"'
    return value, column.sql if column.type == "boolean" else f"{value} ~* '{_FINISHED_VALUE}'"


def finished(table: Table, profile: Counts) -> Finished | None:
    found = [_finished(c, profile) for c in table.columns.values() if may_be_state(c)]
    return min(found, key=lambda state: state.only_if is None, default=None)


def _finished(column: Column, profile: Counts) -> Finished:
    seen, rows = profile.labelled(prefix(column)), profile.of("rows")
    counted = f"{sum(seen.values()):,} of {rows:,} sampled rows are finished" if rows else ""
    if column.type == "boolean":
        evidence = f'"{column.name}" marks finished rows'
        return Finished(column.of("t"), "; ".join(filter(None, (evidence, counted))) + ".")
    allowed = column.labels or re.findall(r"'(\w+)'", column.checks or "")
    values = sorted({*seen, *(v for v in allowed if re.match(_FINISHED_VALUE, v, re.IGNORECASE))})
    if not values:
        return Finished(
            None,
            f'"{column.name}" looks like a state, but no value of it is known to mean finished.'
            " If some rows must stay until they are, add only_if.",
        )
    evidence = f'"{column.name}" is a state'
    return Finished(
        f"{column.of('t')} IN ({', '.join(map(literal, values))})",
        "; ".join(filter(None, (evidence, counted))) + ". Rows in any other state would stay.",
    )
