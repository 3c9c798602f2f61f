"""Questions about a table's rows, each answered by counts over a bounded sample.

The planner cannot run a query. So the search is run several times: a question that has no answer
yet is noted for SQL to ask, and is treated meanwhile like one that failed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypedDict

from ..base.errors import NOT_PERMITTED, condition_name
from ..base.sql import identifier, literal
from .schema import Column, Schema, Table

# Rows in one block are of about one age, so a sample needs many blocks and few rows of each.
_ROWS_PER_BLOCK_READ = 5
# How far the statistics may be from the sample's estimate before they are taken to be stale.
_STALE = 0.25
_PROBLEMS = {
    NOT_PERMITTED: "this role may not read all of the rows",
    "55P03": "another session has locked a table",
}


class Question(TypedDict):
    key: str
    # A query of the two columns `name` and `count`.
    sql: str
    # Whose rights to use, where they are not the caller's.
    role: str | None


class Answer(TypedDict):
    counts: dict[str, int] | None
    sqlstate: str | None


class Counts(NamedTuple):
    counts: Mapping[str, int]
    # Why there are none.
    problem: str | None = None

    def of(self, name: str) -> int:
        return self.counts.get(name, 0)

    def labelled(self, prefix: str) -> dict[str, int]:
        """The counts whose names begin with the prefix, by the rest of their names."""
        return {n[len(prefix) :]: c for n, c in self.counts.items() if n.startswith(prefix)}


class Sampler:
    def __init__(self, schema: Schema, answers: Mapping[str, Answer], rows: int) -> None:
        self._schema, self._answers, self.rows = schema, answers, rows
        self.blocks = max(rows // _ROWS_PER_BLOCK_READ, 2)
        self._open: dict[str, tuple[int, Question]] = {}

    @property
    def questions(self) -> list[Question]:
        """Those about the largest tables come first, in case the time runs out."""
        return [question for _, question in sorted(self._open.values(), key=lambda q: -q[0])]

    def ask(self, sql: str, *tables: Table, role: str | None = None) -> Counts:
        """`tables` are those that the query reads, the sampled one first."""
        sizes = [self._schema.sizes[table] for table in tables]
        for table, size in zip(tables, sizes):
            if size["unsupported"]:
                return Counts({}, f"{table.name} {size['unsupported']}")
        import hashlib  # It starts OpenSSL, and doctor often has no question.

        key = hashlib.sha256(f"{role} {sql}".encode()).hexdigest()[:24]
        if key not in self._answers:
            self._open[key] = sizes[0]["bytes"], {"key": key, "sql": sql, "role": role}
            return Counts({}, "the time limit was reached")
        code = self._answers[key]["sqlstate"]
        if code:
            return Counts({}, _PROBLEMS.get(code) or f"{condition_name(code)} (SQLSTATE {code})")
        return Counts(self._answers[key]["counts"] or {})

    def share(self, table: Table) -> float:
        """The part of the table's blocks that a sample reads."""
        blocks = self._schema.sizes[table]["blocks"]
        return min(self.blocks / max(blocks, 1), 1.0)

    def blocks_of(self, table: Table) -> str:
        """A FROM item, `t`, with every row of the sampled blocks."""
        percent = f"{100 * self.share(table):.6g}"
        return f"{table.name} AS t TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)"

    def rows_of(self, table: Table, columns: Iterable[Column]) -> str:
        """A query of these columns in some rows, taken evenly from the sampled blocks."""
        named = ", ".join(dict.fromkeys(f"t.{identifier(column.name)}" for column in columns))
        return (
            f"SELECT {named} FROM {self.blocks_of(table)}"
            f" ORDER BY hashtid(t.ctid) LIMIT {self.rows}"
        )

    def estimated_rows(self, table: Table, seen: int) -> int:
        """How many rows the table has, if the sampled blocks had this many."""
        estimate, known = round(seen / self.share(table)), self._schema.sizes[table]["rows"]
        is_current = self.share(table) < 1 and abs(known - estimate) <= _STALE * estimate
        return known if is_current else estimate


def counting(conditions: Mapping[str, str], source: str) -> str:
    """A query that counts, under each name, the rows of `source` that meet its condition."""
    names = ", ".join(map(literal, conditions))
    counts = ", ".join(f"count(*) FILTER (WHERE {test})" for test in conditions.values())
    return f"SELECT unnest(ARRAY[{names}]), unnest(ARRAY[{counts}]) FROM {source}"
