"""The one query that looks at all the columns of a table."""

from __future__ import annotations

from datetime import datetime

from ..base.sql import literal
from . import clocks, personal, states
from .samples import Counts, Sampler, counting
from .schema import Table


def profile(table: Table, sampler: Sampler, now: datetime) -> Counts:
    """Counts of the sampled "rows", of the rows "seen" in their blocks, and for each column."""
    conditions, columns, parts = {"rows": "true"}, [], []
    for column in table.columns.values():
        tests = {**clocks.tests(table, column, now), **personal.tests(column)}
        if states.may_be_state(column):
            tests[f"filled {column.name}"] = f"{column.sql} IS NOT NULL"
            value, is_known = states.finished_value(column)
            parts.append(
                f"SELECT {literal(states.prefix(column))} || {value}, count(*)"
                f" FROM sample AS t WHERE {is_known} GROUP BY 1"
            )
        if tests:
            conditions.update(tests)
            columns.append(column)
    parts += [
        counting(conditions, "sample AS t"),
        f"SELECT 'seen', count(*) FROM {sampler.blocks_of(table)}",
    ]
    sample = sampler.rows_of(table, columns)
    return sampler.ask(f"WITH sample AS MATERIALIZED ({sample}) {' UNION ALL '.join(parts)}", table)
