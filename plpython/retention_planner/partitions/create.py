"""What SQL asks in order to create the partitions that are missing."""

from __future__ import annotations

from ..base.errors import Refusal
from ..base.sql import all_of, any_of
from . import ddl
from .bounds import Key
from .calendar import Span
from .layout import Facts, Layout, read_layout

# Bounds that all lie outside these years are not times in the unit that was declared.
_PLAUSIBLE_YEARS = range(1990, 2200)


def check_partitioning(table: Facts) -> None:
    """Refuse a declaration whose periods or unit do not fit the table."""
    layout = read_layout(table)
    # Some tables start at zero, which says nothing about the unit.
    bounds = {b for p in layout.partitions for b in (p.lower, p.upper) if 0 < abs(b) < float("inf")}
    walls = map(layout.key.wall, bounds)
    if layout.key.is_time or not bounds or any(w and w.year in _PLAUSIBLE_YEARS for w in walls):
        return
    raise Refusal(
        f'clock_unit "{layout.key.kind}" does not fit the partitions of {table["name"]}',
        detail=f"Their newest bound would be {layout.key.moment(max(bounds)) or 'after 9999'}.",
        hint="Give the unit that the key is really in.",
    )


def lacking_partitions(tables: list[Facts], now: int) -> list[str]:
    """Name the policies that need a closer look."""
    return [table["policy"] for table in tables if _lacks(table, now)]


def _lacks(table: Facts, now: int) -> bool:
    try:
        return bool(read_layout(table).missing(now))
    except Refusal:
        # The closer look raises it again, for this policy alone.
        return True


def template_partition(table: Facts, now: int) -> int | None:
    layout = read_layout(table)
    return layout.model_for((layout.missing(now) or layout.wanted(now))[-1])


def create_statements(table: Facts, parent: Facts, model: Facts | None, now: int) -> list[Facts]:
    """Return the statements for each missing partition, in the order of time."""
    layout, taken = read_layout(table), set(parent["taken"] or ())
    # A default partition lends its storage parameters, but its own partitions are its own affair.
    if model is None or (model["bounds"] == "DEFAULT" and model["partition_by"]):
        model = {}
    ddl.check_repeatable(model)
    return [_partition(layout, span, parent, model, taken, now) for span in layout.missing(now)]


def _partition(
    layout: Layout, span: Span, parent: Facts, model: Facts, taken: set[str], now: int
) -> Facts:
    tables = list(ddl.new_tables(parent, model, span.label, taken))
    name, key = tables[0].name, layout.key
    bounds = f"FROM ({key.literal(span.lower)}) TO ({key.literal(span.upper)})"
    attach = f"ALTER TABLE {parent['name']} ATTACH PARTITION {name} FOR VALUES {bounds}"
    dress = (statement for table in tables for statement in ddl.dress(parent, table))
    return {
        "name": name,
        "label": name.replace('"', ""),
        "starts_at": key.moment(span.lower),
        "has_begun": span.lower <= key.at(now),
        "create": "; ".join(ddl.create(parent, table) for table in tables),
        "attach": "; ".join([attach, *dress]),
        "move": _move(key, span, parent, name) if parent["default"] else None,
    }


def _move(key: Key, span: Span, parent: Facts, name: str) -> Facts:
    """Statements about the rows of the default partition that belong in the new one."""
    column, columns = f"t.{parent['key']}", ", ".join(parent["stored_columns"])
    within = all_of(
        f"{column} >= {key.literal(span.lower)}", f"{column} < {key.literal(span.upper)}"
    )
    rows = f"FROM {parent['default']} AS t WHERE {within}"
    referenced = any_of(
        *(
            f"EXISTS (SELECT FROM {k['child']} AS c WHERE {k['match']})"
            for k in parent["incoming_keys"] or ()
        )
    )
    return {
        "count": f"SELECT count(*) FROM (SELECT {rows} LIMIT $1::bigint) AS found",
        "referenced": f"SELECT EXISTS (SELECT {rows} AND {referenced})",
        "move": f"WITH gone AS (DELETE {rows} RETURNING {columns}), "
        f"moved AS (INSERT INTO {name} ({columns}) SELECT * FROM gone RETURNING 1) "
        "SELECT count(*) FROM moved",
    }


def time_covered(table: Facts, now: int) -> Facts:
    layout = read_layout(table)
    return {
        "covered_until": layout.key.moment(layout.covered_until(now)),
        "running_out": layout.is_running_out(now),
    }
