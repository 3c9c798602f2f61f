"""Whether a partition is free: deleting its rows would remove them all, and nothing else."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.signals import PINNED, RACED
from ..base.sql import FALSE, TRUE, all_of, any_of, is_true, literal, not_true
from ..model.catalog import Table
from ..model.facts import Needs, Query, RemovalFacts
from ..model.relations import Graph, stored_in
from ..rules.effects import subject_field
from ..rules.removal_scope import RemovalScope
from ..rules.row_sets import Statement
from ..rules.verdict import HELD, judge
from ..rules.whose import Name, whose_in
from .audit_records import audit_records, change_row
from .lock_rows import checksum

IN_BLOCKS = "t.ctid >= ($1 ->> 'from')::tid AND t.ctid < ($1 ->> 'to')::tid"
# PostgreSQL scans a range of blocks in one process, but gives each branch of a UNION ALL to any
# worker that is free. Six are shared evenly by two or three.
PARTS = 6
_ROWS = '"#rows"'
_NTH = '"#nth"'
# Values of these types that are equal are also held alike, and audited alike.
_PLAIN_IDS = ("uuid", "smallint", "integer", "bigint", "text", "character varying")

# Tables to read, each with a condition that narrows it.
Scans = Sequence[tuple[Table, str]]


class Tally(Needs):
    """The statements for one range of blocks."""

    action: str
    # For a shrink: true if every copied row is still in the partition, unchanged.
    is_unchanged: str | None
    # Locks the rows' owners, where a hold could reach the rows through them.
    lock: str | None
    # Returns a retention._change, or fails if the partition is not free.
    tally: str
    # True if `tally` instead reads several whole partitions, and returns an array for each in turn.
    is_for_all: bool
    keyless_children: str | None
    is_referenced: bool
    is_related: bool
    is_held: bool


class Count(Needs):
    count: str
    is_held: bool


def tallies(
    facts: RemovalFacts, partitions: list[int | None], is_large: bool = False
) -> list[Tally]:
    """One tally for each partition, or one for them all."""
    graph = Graph(facts)
    if len(partitions) > 1 and not (graph.edges or graph.catalog.has_shards):
        scope = RemovalScope({**facts, "relation": None}, graph)
        if _has_same_subjects(scope) and not scope.table.is_hypertable:
            return [_tally_of_all(scope, [graph.catalog.tables[oid or 0] for oid in partitions])]
    scopes = (RemovalScope({**facts, "relation": oid}, graph) for oid in partitions)
    return [tally_of(scope, is_large) for scope in scopes]


def _tally_of_all(scope: RemovalScope, partitions: Sequence[Table]) -> Tally:
    """Planning a statement costs more than reading a small partition. `scope` is the policy's."""
    statement = scope.statement()
    scans = [(table, f"{_NTH} = {n}") for n, table in enumerate(partitions, 1)]
    report = statement.text(_report(statement, scope, "drop_partition", scans))
    return {
        "action": "drop_partition",
        "is_unchanged": None,
        "lock": None,
        "tally": f"SELECT ARRAY(SELECT ROW(r.*)::retention._change FROM ({report}) AS r)"
        f" FROM pg_catalog.generate_series(1, {len(scans)}) AS {_NTH} ORDER BY {_NTH}",
        "is_for_all": True,
        "keyless_children": None,
        "is_referenced": _is_referenced(scope),
        "is_related": False,
        "is_held": is_held(scope),
        **scope.needs(),
    }


def block_ranges(scope: RemovalScope, is_large: bool) -> list[str]:
    """Conditions that together are IN_BLOCKS."""
    if not is_large or len(scope.table.family) > 1 or scope.covering_owners(scope.table):
        return [IN_BLOCKS]
    cuts = [f"($1 -> 'cuts' ->> {n})::tid" for n in range(PARTS + 1)]
    return [f"t.ctid >= {start} AND t.ctid < {end}" for start, end in zip(cuts, cuts[1:])]


def tally_of(scope: RemovalScope, is_large: bool, copied: str | None = None) -> Tally:
    """`copied` are the rows of the range that a shrink keeps. They are not judged or counted."""
    statement, lock = scope.statement(), None
    action = "delete" if copied else "drop_partition"
    stays = f't.ctid IN (SELECT c."#place" FROM {copied} AS c)' if copied else FALSE
    scans = [(scope.table, blocks) for blocks in block_ranges(scope, is_large)]
    report = _report(statement, scope, action, scans, stays, copied)
    checks = _obstacles(statement, scope, all_of(IN_BLOCKS, not_true(stays)))
    if scope.covering_owners(scope.table):
        # The lock on the partition does not stop an owner from passing to a held subject.
        locking, going = scope.statement(), all_of(IN_BLOCKS, not_true(stays))
        locked = judge(locking, scope, scope.selector.candidates(locking, going), lock=True)
        lock = locking.text(f"SELECT {checksum(locked)}")
        verdict = judge(statement, scope, scope.selector.candidates(statement, going))
        checks.append((f"{checksum(verdict)} <> ($1 ->> 'checksum')::numeric", RACED))
    # DETACH checks the foreign keys once more. A link without one has only this lock.
    keyless = {s.target.name for s in scope.steps if s.source is scope.table and not s.edge.is_key}
    return {
        "action": action,
        "is_unchanged": None,
        "lock": lock,
        "tally": statement.text(f"SELECT * FROM ({report}) AS tally WHERE {_passed(checks)}"),
        "is_for_all": False,
        "keyless_children": ", ".join(sorted(keyless)) or None,
        "is_referenced": _is_referenced(scope),
        "is_related": bool(scope.graph.edges),
        "is_held": is_held(scope),
        **scope.needs(),
    }


def count_partition(facts: RemovalFacts, after_others: bool) -> Count:
    """The plan's form of the tally: the whole partition, and no subjects."""
    scope = RemovalScope(facts)
    statement = scope.statement(without_given=after_others)
    rows = _free_rows(statement, scope, [(scope.table, TRUE)], ())
    checks = _obstacles(statement, scope, TRUE)
    return {
        "count": statement.text(f"SELECT (SELECT count(*) FROM {rows}) WHERE {_passed(checks)}"),
        "is_held": is_held(scope),
        **scope.needs(),
    }


def check_partition(facts: RemovalFacts) -> Query:
    """A query with all of the tally's expressions, which reads no partition."""
    scope = RemovalScope(facts)
    statement = scope.statement()
    rows = _free_rows(statement, scope, [(scope.table, "NULL")], subject_field(scope, scope.table))
    # This notes the rights that the tests across tables need.
    _obstacles(statement, scope, "NULL")
    return {"statement": statement.text(f"SELECT * FROM {rows}"), **scope.needs()}


def _report(
    statement: Statement,
    scope: RemovalScope,
    action: str,
    scans: Scans,
    stays: str = FALSE,
    copied: str | None = None,
) -> str:
    """A query for the audit of the rows, which fails at one that cannot go."""
    if name := _only_subject(scope):
        rows = _free_rows(statement, scope, scans, (name.sql,), stays, by_age_alone=True)
        return _by_subject(scope, action, name, rows, copied)
    rows = _free_rows(statement, scope, scans, subject_field(scope, scope.table), stays)
    (report,) = audit_records(scope, {(scope.table, action): [rows]}, sum_subjects=True)
    return report


def _has_same_subjects(scope: RemovalScope) -> bool:
    """Whether each subject of the table is one in all of its partitions."""
    catalog, table = scope.catalog, scope.table
    reaches = (catalog.oids_of(subject.table) for subject in catalog.subjects_of(table))
    return all(stored_in("t", table, oids) == TRUE for oids in reaches)


def _only_subject(scope: RemovalScope) -> Name | None:
    """The subject, where one column tells both whether a row is held and whose it is."""
    table, whose = scope.table, whose_in(scope)
    if len(table.family) > 1 and (is_held(scope) or not _has_same_subjects(scope)):
        return None
    if scope.keeps_alone(table) or whose.has_further(table):
        return None
    name = next(iter(whose.names(table)), None)
    columns = {subject.id.column for subject in scope.catalog.subjects_of(table)}
    if name and name.id.column and columns == {name.id.column} and name.id.type in _PLAIN_IDS:
        return name
    return None


def _by_subject(scope: RemovalScope, action: str, name: Name, rows: str, copied: str | None) -> str:
    """As audit_records, and it looks for a hold once for each subject instead of each row."""
    counts = f"SELECT {name.sql}, count(*) AS {_ROWS} FROM {rows} AS t GROUP BY 1"
    if copied:
        # Every copied row that has expired was counted above.
        expired = is_true(scope.selector.row_test)
        kept = f"SELECT {name.sql}, -count(*) FROM {copied} AS t WHERE {expired} GROUP BY 1"
        both = f"({counts} UNION ALL {kept}) AS t"
        counts = f"SELECT {name.sql}, sum({_ROWS})::bigint AS {_ROWS} FROM {both} GROUP BY 1"
    abort = f"retention._abort_at_pinned_row({_ROWS})"
    is_free = f"CASE WHEN {_ROWS} = 0 THEN false WHEN {scope.not_kept} THEN true ELSE {abort} END"
    arrays = {
        name.element: f"pg_catalog.array_agg({name.sql}::{name.element})",
        "counts": f"pg_catalog.array_agg({_ROWS})",
    }
    target, kind = literal(scope.name_of(scope.table)), literal(name.kind)
    fields = change_row(target, literal(action), f"sum({_ROWS})", kind, arrays)
    return f"{fields} FROM ({counts}) AS t WHERE {is_free} HAVING count(*) > 0"


def _free_rows(
    statement: Statement,
    scope: RemovalScope,
    scans: Scans,
    fields: tuple[str, ...],
    stays: str = FALSE,
    *,
    by_age_alone: bool = False,
) -> str:
    """The rows, as a set that leaves out those that meet `stays` and fails at one that cannot go.

    With `by_age_alone` it has every expired row, and the caller has to look for holds.
    """
    passed_over = "" if stays == FALSE else f"WHEN {stays} THEN false "
    if by_age_alone:
        cases = f"WHEN {scope.selector.row_test} THEN true {passed_over}"
    else:
        cases = f"{passed_over}WHEN {scope.may_go} THEN true "
    or_abort = f"CASE {cases}ELSE retention._abort_at_pinned_row(t.ctid) END"
    parts = (statement.scan(table, narrowed, or_abort) for table, narrowed in scans)
    return statement.add(
        "free", " UNION ALL ".join(f"SELECT {', '.join(fields)} {s}" for s in parts)
    )


def _obstacles(statement: Statement, scope: RemovalScope, narrowed: str) -> list[tuple[str, str]]:
    """The tests across tables, each with the signal that it raises."""
    table = scope.table
    obstacles = [
        f"EXISTS (SELECT {statement.scan(table, narrowed, statement.has_related(step))})"
        for step in scope.steps
        if step.source is table
    ]
    if scope.covering_owners(table):
        judged = judge(statement, scope, scope.selector.candidates(statement, narrowed)).judged
        obstacles.append(f"EXISTS (SELECT FROM {judged} WHERE {HELD})")
    return [(any_of(*obstacles), PINNED)]


def _passed(checks: list[tuple[str, str]]) -> str:
    cases = " ".join(f"WHEN {test} THEN '{code}'" for test, code in checks if test != FALSE)
    return f"(SELECT retention._abort_batch(CASE {cases} END))" if cases else TRUE


def _is_referenced(scope: RemovalScope) -> bool:
    parents = (scope.catalog.tables[key["parent"]] for key in scope.catalog.keys)
    return any(parent.family & scope.table.family for parent in parents)


def is_held(scope: RemovalScope) -> bool:
    """A hold on a table keeps even its empty partitions."""
    return any(
        scope.catalog.oids_of(held) & scope.table.family for held in scope.catalog.held_tables
    )
