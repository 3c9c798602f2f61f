"""The statements that show whether triggers have taken a covered row; see triggers.sql.

A cursor that is opened before a batch still sees the rows as they were. A row that a trigger has
since deleted or overwritten shows there with a recent xmax, and a new statement no longer finds it.
"""

from __future__ import annotations

from ..base.sql import all_of
from ..model.catalog import Table
from ..model.facts import Facts, Needs
from ..rules.erasing import requested_rows
from ..rules.hold_coverage import around, covered_rows, is_given
from ..rules.row_sets import Statement, fetched
from ..rules.spreading import spread
from ..rules.stays import kept_by_rules
from ..rules.verdict import owner_steps

_FIRST_XID = "(SELECT age(($1 ->> 'first_xid')::xid8::xid))"
_NEW_MULTIXACTS = "(SELECT (mxid_age('1') - ($1 ->> 'multixacts')::bigint) & 4294967295)"
# xmax does not say whether it is a transaction or a multixact, so it is tried as both.
_IS_MARKED = (
    f"t.xmax <> '0' AND (age(t.xmax) < {_FIRST_XID}"
    f" OR mxid_age(t.xmax) BETWEEN 1 AND {_NEW_MULTIXACTS})"
)


class Watch(Needs):
    # Returns, as retention._marked: the covered rows that are marked, all rows that are marked,
    # and then the owners of those, in one row for each of `lock_owners`.
    before: str
    # Those of the rows in $3 and $4 that are still there.
    remaining: str
    lock_owners: list[str]
    # The row versions that were written since the cursor was opened.
    written: str
    tables: list[int]
    # For a table that a trigger empties.
    lock_tables: str
    has_covered: str


def _marked(table: Table, condition: str, mark: str = "xmax", lock: str = "") -> str:
    rows = f"SELECT t.tableoid, t.ctid, t.{mark} FROM {table.name} AS t WHERE {condition}{lock}"
    arrays = ", ".join(f"pg_catalog.array_agg({name})" for name in ("rel", "tid", "mark"))
    return f"SELECT {arrays} FROM ({rows}) AS t (rel, tid, mark)"


def watch(facts: Facts, reader: str, table: int) -> Watch | None:
    """None if no row of the table can be covered."""
    scope = around(facts, reader)
    if scope.catalog.erasure:
        scope.stays += kept_by_rules(requested_rows(scope))
    target, statement = scope.catalog.tables[table], Statement(scope)
    if not scope.is_coverable(target) or not (covered := covered_rows(statement, target)):
        return None
    steps = owner_steps(scope, [target])
    touched = statement.add("touched", statement.select(target, _IS_MARKED))
    sets = spread(statement, "owner", {target: [statement.subset(target, touched)]}, steps)
    owners = list(dict.fromkeys(step.target for step in steps))
    parts = [
        _marked(target, all_of(fetched(target, covered), _IS_MARKED)),
        _marked(target, fetched(target, touched)),
        *(_marked(owner, fetched(owner, sets[owner])) for owner in owners),
    ]
    names = ", ".join(dict.fromkeys(t.name for t in (target, *owners)))
    return {
        "before": statement.text("\nUNION ALL ".join(parts)),
        "remaining": _marked(target, is_given(target)),
        "lock_owners": [_marked(t, is_given(t), lock=" FOR SHARE OF t") for t in owners],
        "written": _marked(
            target,
            f"age(t.xmin) < {_FIRST_XID}"
            " AND age(t.xmin) > (SELECT age(($1 ->> 'last_xid')::xid8::xid))",
            "xmin",
        ),
        "tables": sorted({oid for t in (target, *owners) for oid in t.family}),
        "lock_tables": f"LOCK TABLE {names} IN SHARE MODE",
        "has_covered": statement.text(f"SELECT EXISTS (SELECT FROM {covered})"),
        **scope.needs(),
    }
