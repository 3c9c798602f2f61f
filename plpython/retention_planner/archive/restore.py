"""The statements of a restore: which rows are meant, which of them may return, and their return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypedDict

from ..base.signals import MISCOUNTED
from ..base.sql import TRUE, all_of, any_of, columns, identifier, literal
from ..model.destination import ARCHIVED_AT, RUN_ID, WROTE
from ..model.facts import Facts, Needs, Query
from ..model.policy import Policy
from ..model.relations import Graph
from ..purge.audit_records import audit_records, change_row
from ..rules.effects import subject_field
from ..rules.hold_coverage import covered_rows
from ..rules.hold_scope import HoldScope
from ..rules.row_sets import GIVEN, Statement, fetched
from .conflicts import Conflicts, is_as_left, of_batch, same
from .returning import ReturnScope
from .stored_rows import SourceFact, StoredRows
from .tables import ArchiveFact

_BLOCKS_AT_ONCE = 256


class RestoreFacts(TypedDict):
    """What retention._restore_facts() returns."""

    facts: Facts
    archives: list[ArchiveFact]
    sources: list[SourceFact]
    policy: str
    author: str
    search_path: str


class Selection(Query):
    # Over the rows in $3 and $4: whether the policy would take one again. None if it cannot run.
    taken_again: str | None


class Return(Needs):
    change: str
    # As in a purge's batch.
    beside_user_code: dict[str, dict[str, object]]


class _Restore:
    def __init__(self, given: RestoreFacts, kinds: list[str]) -> None:
        """Subjects of `kinds` are looked for as if they were held, and nothing else counts so."""
        facts: Facts = {**given["facts"], "held_kinds": kinds, "held_tables": [], "minimums": []}
        graph = Graph(facts)
        self.scope = HoldScope(graph, given["author"])
        self.statement = Statement(self.scope)
        self.archives = [
            StoredRows(graph.catalog, fact, given["sources"])
            for fact in given["archives"]
            if fact["source"] in graph.catalog.tables
        ]
        self.own = [archive for archive in self.archives if archive.policy == given["policy"]]


def selection(given: RestoreFacts, run_id: int | None, kind: str | None) -> Selection:
    """A query for the rows of a run, or of the subject in $2, by the batch that took them."""
    restore = _Restore(given, [kind] if kind else [])
    statement = restore.statement
    parts = ["SELECT NULL::timestamptz AS batch, NULL::oid AS rel, NULL::tid AS tid WHERE false"]
    for archive in restore.own:
        table, tests = archive.table, [] if run_id is None else [f"t.{RUN_ID} = {int(run_id)}"]
        if kind:
            if not (covered := covered_rows(statement, table)):
                continue
            tests.append(fetched(table, covered))
        parts.append(f"SELECT t.{ARCHIVED_AT}, t.tableoid, t.ctid {statement.scan(table, *tests)}")
    members = sorted(oid for a in restore.own for oid in a.table.family - {a.table.oid})
    # Nothing referred to the rows of a former partition, so they can return in any parts.
    is_member = f"rel = ANY ('{{{','.join(map(str, members))}}}'::oid[])"
    part = f"CASE WHEN {is_member} THEN (tid::text::point)[0]::bigint / {_BLOCKS_AT_ONCE} END"
    final = (
        "SELECT batch, pg_catalog.array_agg(rel), pg_catalog.array_agg(tid)"
        f" FROM ({' UNION ALL '.join(parts)}) AS t GROUP BY batch, {part}"
    )
    again = _taken_again(restore, given["policy"])
    return {"statement": statement.text(final), "taken_again": again, **restore.scope.needs()}


def _taken_again(restore: _Restore, name: str) -> str | None:
    scope = restore.scope
    for policy in (Policy.of(fact) for fact in scope.catalog.policies if fact["name"] == name):
        action = "clear" if policy.type == "clear" else "delete"
        for archive in restore.own:
            if archive.action == action and policy.table.oid in archive.source.family:
                for expression in policy.expressions:
                    scope.sql(expression, policy.author, policy.search_path)
                rows = archive.rows(archive.is_given)
                goes = all_of(policy.expired(archive.source), _may_be_surplus(policy, archive))
                return f"SELECT EXISTS (SELECT FROM {rows} AS t WHERE {goes})"
    return None


def _may_be_surplus(policy: Policy, archive: StoredRows) -> str:
    """False if the key of the row `t` has room for all its versions, live and archived."""
    if not policy.keep_newest:
        return TRUE
    key = columns("s", policy.per)
    versions = " UNION ALL ".join(
        f"SELECT {key} FROM {rows} AS s" for rows in (archive.source.name, archive.rows())
    )
    crowded = (
        f"SELECT {key} FROM ({versions}) AS s GROUP BY {key or '()'}"
        f" HAVING count(*) > {policy.keep_newest}"
    )
    return f"({columns('t', policy.per)}) IN ({crowded})" if key else f"EXISTS ({crowded})"


def written_slots(given: RestoreFacts) -> Query:
    """A query for a jsonb object: by archive table, the slots in WROTE of the given rows."""
    restore = _Restore(given, [])
    parts = [
        f"pg_catalog.jsonb_build_object({a.table.oid}, ARRAY(SELECT DISTINCT"
        f" pg_catalog.jsonb_object_keys(t.{WROTE}) FROM {a.table.name} AS t WHERE {a.is_given}))"
        for a in restore.own
        if a.action != "delete"
    ]
    return {"statement": " || ".join(["SELECT '{}'::jsonb", *parts]), **restore.scope.needs()}


def _written(archive: StoredRows, slots: Mapping[str, Sequence[str]]) -> list[str]:
    wanted = slots.get(str(archive.table.oid), ())
    return [name for name, slot in archive.slots.items() if slot in wanted]


def sorting(
    given: RestoreFacts, slots: dict[str, list[str]], batch: str | None, erased_kinds: list[str]
) -> Query:
    """A query that sorts the given rows into retention._sorted_rows. $2 has the erased subjects."""
    restore = _Restore(given, erased_kinds)
    conflicts = Conflicts(restore.statement, restore.archives, batch)
    parts = [conflicts.sorting(a, _written(a, slots)) for a in restore.own]
    if not batch:
        # A dry run is given the rows of every policy at once, and the others' are passed on.
        own = ", ".join(archive.oids for archive in restore.own)
        parts.append(
            f"SELECT t.tableoid, NULL, pg_catalog.array_agg(t.ctid) FROM {GIVEN} AS t"
            f" WHERE t.tableoid NOT IN ({own}) GROUP BY 1"
        )
    return {
        "statement": restore.statement.text("\nUNION ALL ".join(parts)),
        **restore.scope.needs(),
    }


def putting_back(
    given: RestoreFacts, slots: dict[str, list[str]], batch: str, tables: list[int]
) -> Return:
    """One statement that moves the given rows, so that keys are checked only when all are back.

    It returns rows of retention._change: a `delete` for each archive, and a `restore` or a `clear`
    for its source, which is how the check on triggers knows our own writes.
    """
    restore = _Restore(given, [])
    archives = [archive for archive in restore.own if archive.table.oid in tables]
    scope = ReturnScope(restore.scope.graph, given["author"], archives, restore.archives)
    scope.search_paths.add(given["search_path"])
    statement = Statement(scope)
    reports, lost, lines = [], [], {}
    for archive in archives:
        fields = [archive.fields(to_insert=True), *subject_field(scope, archive.table)]
        taken = statement.add_change(
            "taken",
            f"DELETE FROM {archive.table.name} AS t"
            f" WHERE {all_of(archive.is_given, of_batch(batch))} RETURNING {', '.join(fields)}",
        )
        command = _command(archive, taken, _written(archive, slots))
        put = statement.add_change("put", f"{command} RETURNING true")
        # A trigger may have skipped a row, or another transaction may have changed it.
        lost.append(f"(SELECT count(*) FROM {taken}) <> (SELECT count(*) FROM {put})")
        lines[archive.table, "restore" if archive.action == "delete" else "clear"] = [taken]
        left = change_row(literal(archive.table.name), literal("delete"), "count(*)", "NULL", {})
        reports.append(f"{left} FROM {taken} AS t")
    reports += audit_records(scope, lines, sum_subjects=True)
    final = (
        f"SELECT * FROM ({' UNION ALL '.join(reports)}) AS changes WHERE"
        f" (SELECT retention._abort_batch(CASE WHEN {any_of(*lost)} THEN '{MISCOUNTED}' END))"
    )
    changed = {table for archive in archives for table in (archive.source, archive.table)}
    return {
        "change": statement.text(final),
        "beside_user_code": {
            t.name: {"tables": sorted(t.family), "unsetting_keys": 0} for t in changed
        },
        **scope.needs(),
    }


def _command(archive: StoredRows, taken: str, written: Sequence[str]) -> str:
    source = archive.source
    if archive.action == "delete":
        names = [name for name in source.columns if name not in archive.source_fact["computed"]]
        return (
            f"INSERT INTO {source.name} AS t ({', '.join(map(identifier, names))})"
            f" OVERRIDING SYSTEM VALUE SELECT {columns('s', names)} FROM {taken} AS s"
        )
    assignments = ", ".join(
        f"{identifier(name)} = CASE WHEN {archive.was_written('s', [name])}"
        f" THEN s.{identifier(name)} ELSE t.{identifier(name)} END"
        for name in written
    )
    where = all_of(
        same(source, source.primary_key, "t", "s"), is_as_left(archive, written, "t", "s")
    )
    return f"UPDATE {source.name} AS t SET {assignments} FROM {taken} AS s WHERE {where}"
