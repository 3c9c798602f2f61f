"""Which chunks of a hypertable are worth a walk, and which are worth decompressing."""

from __future__ import annotations

from ..base.sql import any_of
from ..model.facts import Query, RemovalFacts
from ..purge.cursor import Cursor, StoredCursor, Turn, turn_of
from ..rules.removal_scope import RemovalScope
from ..rules.verdict import judge


def chunks_with_work(facts: RemovalFacts) -> Query:
    """A query for the chunks that have a selected row, or a row with no clock to report."""
    scope = RemovalScope(facts)
    statement, table = scope.statement(), scope.table
    wanted = any_of(scope.selector.row_test, scope.policy.no_clock(table))
    query = f"SELECT DISTINCT t.tableoid {statement.scan(table, wanted)}"
    return {"statement": statement.text(query), **scope.needs()}


def any_row_goes(facts: RemovalFacts) -> Query:
    scope = RemovalScope(facts)
    statement = scope.statement()
    candidates = scope.selector.candidates(statement, scope.selector.everything)
    going = judge(statement, scope, candidates).going
    return {"statement": statement.text(f"SELECT EXISTS (SELECT FROM {going})"), **scope.needs()}


def skip_walk(cursor: StoredCursor) -> Turn:
    """Go straight on to counting the rows that stay."""
    state = Cursor.of(cursor)
    return turn_of(state._replace(rows=state.rows._replace(done=True)))
