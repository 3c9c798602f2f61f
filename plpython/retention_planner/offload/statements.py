"""The statements of an offload: its plan, the rows of one file, and their removal."""

from __future__ import annotations

from typing import TypedDict

from ..base.sql import FALSE, TRUE, literal, not_true
from ..model.catalog import Table
from ..model.destination import ARCHIVED_AT, RUN_ID
from ..model.facts import Query, RemovalFacts
from ..model.relations import Step
from ..purge.batch import Batch, statements
from ..purge.cursor import Progress
from ..purge.window import Window
from ..rules.hold_coverage import covered_rows
from ..rules.row_sets import among, fetched
from ..rules.spreading import spread
from ..rules.verdict import HELD, PROTECTED, judge
from .scope import OffloadFacts, OffloadScope, keeping_ownerless

# Over rows `t`. It is the same only while no row has been changed, and no place used again.
_CHECKSUM = "sum(pg_catalog.hashtidextended(t.ctid, t.xmin::text::bigint))"


class Removal(TypedDict):
    # It has no `pick`. That is the list of the file's rows, in the form of `pick_between`.
    batch: Batch
    pick_between: list[str]


class Bounds(TypedDict):
    """The rows of an archive that an offload is about were archived from `since` to `until`."""

    since: str
    until: str


def listing(given: OffloadFacts, relation: int) -> Query:
    """A query for those of the given rows that may leave, as a retention._listed_rows."""
    scope = OffloadScope(given, relation)
    statement = scope.statement()
    verdict = judge(statement, scope, scope.selector.among_given(statement))
    run = f"coalesce(t.{RUN_ID}, 0)"
    final = (
        f"SELECT pg_catalog.array_agg(t.ctid), {_CHECKSUM}, max(t.{ARCHIVED_AT}),"
        f" pg_catalog.int8range(min({run}), max({run}), '[]'),"
        f" (SELECT count(*) FROM {verdict.judged} WHERE {PROTECTED})"
        f" {statement.scan(scope.table, fetched(scope.table, verdict.going))}"
    )
    return {"statement": statement.text(final), **scope.needs()}


def ownerless(given: OffloadFacts, relation: int) -> Query | None:
    """A query for whether a given row no longer shows whose it is. None if no row can be so."""
    kinds = [subject["kind"] for subject in given["facts"]["subjects"]]
    if not (minimums := list(keeping_ownerless(given, kinds))):
        return None
    facts: RemovalFacts = {
        **given["facts"],
        "held_kinds": [],
        "held_tables": [],
        "minimums": minimums,
    }
    scope = OffloadScope({**given, "facts": facts, "requested_kinds": []}, relation)
    statement = scope.statement()
    judged = judge(statement, scope, scope.selector.among_given(statement)).judged
    final = f"SELECT count(*) > 0 FROM {judged} WHERE {HELD}"
    return {"statement": statement.text(final), **scope.needs()}


def removal(given: OffloadFacts, relation: int) -> Removal:
    """A purge's batch, which judges the picked rows again. It picks all or none."""
    scope = OffloadScope(given, relation)
    # To skip locked rows a batch needs a pick, and by this window it could take no other row.
    state = Progress(reads_ahead=False, skip_locked=True)
    batch = statements(scope, Window(FALSE, None), state, None, limited=False)
    name = scope.catalog.tables[relation].name
    pick = [
        "SELECT pg_catalog.array_agg(t.tableoid), pg_catalog.array_agg(t.ctid),"
        f" 0::bigint, 0::bigint FROM (SELECT t.tableoid, t.ctid, t.xmin FROM ONLY {name} AS t"
        " WHERE t.ctid = ANY ((SELECT ",
        f")::tid[]) FOR UPDATE) AS t HAVING {_CHECKSUM} = ",
    ]
    return {"batch": {**batch, "pick": None}, "pick_between": pick}


def counting(given: OffloadFacts, bounds: dict[str, Bounds]) -> Query:
    """A query for a retention._offload_count. `bounds` has the archives to be offloaded."""
    scope = OffloadScope(given)
    statement, table = scope.statement(), scope.table

    def is_meant(archive: Table) -> str:
        if not (span := bounds.get(str(archive.oid))):
            return FALSE
        since, until = literal(span["since"]), literal(span["until"])
        return f"t.{ARCHIVED_AT} >= {since} AND t.{ARCHIVED_AT} < {until}"

    def is_covered() -> str:
        rows = covered_rows(statement, table)
        return among(rows) if rows else FALSE

    with scope.only_holds():
        is_requested = is_covered()
        with scope.without_requests():
            is_held = is_covered()
    steps = _steps_below(scope)
    seeds = {}
    for archive in dict.fromkeys([table, *(step.target for step in steps)]):
        covered = covered_rows(statement, archive)
        seeds[archive] = [statement.select(archive, not_true(is_meant(archive)))]
        seeds[archive] += [statement.subset(archive, covered)] if covered else []
    staying = spread(statement, "staying", seeds, [step.back for step in steps])[table]
    span = bounds[str(table.oid)]
    reasons = {
        "held": is_held,
        "requested": is_requested,
        "expired": f"t.{ARCHIVED_AT} < {literal(span['since'])}",
        "recent": f"t.{ARCHIVED_AT} >= {literal(span['until'])}",
        "protected": among(staying),
        "affected": TRUE,
    }
    fate = " ".join(f"WHEN {test} THEN '{name}'" for name, test in reasons.items())
    counts = ", ".join(
        f"count(*) FILTER (WHERE fate = '{name}')"
        for name in ("affected", "held", "requested", "protected", "recent", "expired")
    )
    fates = f"SELECT CASE {fate} END AS fate FROM {table.name} AS t OFFSET 0"
    return {"statement": statement.text(f"SELECT {counts} FROM ({fates}) AS t"), **scope.needs()}


def _steps_below(scope: OffloadScope) -> list[Step]:
    steps, queue = [], [scope.table]
    for table in queue:
        steps += scope.graph.children(table)
        queue += dict.fromkeys(step.target for step in steps if step.target not in queue)
    return steps
