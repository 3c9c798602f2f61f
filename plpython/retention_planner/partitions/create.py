"""What SQL asks in order to create the partitions that are missing."""

from __future__ import annotations

from typing import TypedDict

from ..base.errors import Refusal
from ..base.sql import all_of, any_of
from ..model.clock import EARLIEST, LATEST
from . import ddl
from .calendar import Span
from .facts import PLAIN, LayoutFacts, Parent, Sibling
from .layout import Layout, read_layout

# Bounds that all lie outside these years are not times in the unit that was declared.
_PLAUSIBLE_YEARS = range(EARLIEST.year, LATEST.year)


class Move(TypedDict):
    """Statements about the rows of the default partition that belong in a new one."""

    count: str
    referenced: str
    move: str


class NewPartition(TypedDict):
    name: str
    label: str
    starts_at: str | None
    has_begun: bool
    create: str
    attach: str
    # None where there is no default partition.
    move: Move | None


class Covered(TypedDict):
    covered_until: str | None
    running_out: bool


def check_partitioning(table: LayoutFacts) -> None:
    """Refuse a declaration whose periods or unit do not fit the table."""
    layout = read_layout(table)
    # Some tables start at zero, which says nothing about the unit.
    bounds = {b for p in layout.partitions for b in (p.lower, p.upper) if 0 < abs(b) < float("inf")}
    walls = map(layout.key.wall, bounds)
    if layout.key.is_time or not bounds or any(w and w.year in _PLAUSIBLE_YEARS for w in walls):
        return
    unit = layout.key.kind.removesuffix("_uuid")
    raise Refusal(
        f'clock_unit "{unit}" does not fit the partitions of {table["name"]}',
        detail=f"Their newest bound would be {layout.key.moment(max(bounds)) or 'after 9999'}.",
        hint="Give the unit that the key is really in.",
    )


def lacking_partitions(tables: list[LayoutFacts], now: int) -> list[str]:
    """Name the policies that need a closer look."""
    return [table["policy"] for table in tables if _lacks(table, now)]


def _lacks(table: LayoutFacts, now: int) -> bool:
    try:
        return bool(read_layout(table).missing(now))
    except Refusal:
        # The closer look raises it again, for this policy alone.
        return True


def template_partition(table: LayoutFacts, now: int) -> int | None:
    layout = read_layout(table)
    return layout.model_for((layout.missing(now) or layout.wanted(now))[-1])


def create_statements(
    table: LayoutFacts, parent: Parent, model: Sibling | None, now: int
) -> list[NewPartition]:
    """Return the statements for each missing partition, in the order of time."""
    layout, taken = read_layout(table), set(parent["taken"] or ())
    # A default partition lends its storage parameters, but its own partitions are its own affair.
    if model is None or (model["bounds"] == "DEFAULT" and model["partition_by"]):
        model = PLAIN
    ddl.check_repeatable(model)
    return [_partition(layout, span, parent, model, taken, now) for span in layout.missing(now)]


def _partition(
    layout: Layout, span: Span, parent: Parent, model: Sibling, taken: set[str], now: int
) -> NewPartition:
    tables = list(ddl.new_tables(parent, model, span.label, taken))
    name, key = tables[0].name, layout.key
    bounds = f"FROM ({layout.literal(span.lower)}) TO ({layout.literal(span.upper)})"
    attach = f"ALTER TABLE {parent['name']} ATTACH PARTITION {name} FOR VALUES {bounds}"
    dress = (statement for table in tables for statement in ddl.dress(parent, table))
    return {
        "name": name,
        "label": name.replace('"', ""),
        "starts_at": key.moment(span.lower),
        "has_begun": span.lower <= key.at(now),
        "create": "; ".join(ddl.create(parent, table) for table in tables),
        "attach": "; ".join([attach, *dress]),
        "move": _move(layout, span, parent, name) if parent["default"] else None,
    }


def _move(layout: Layout, span: Span, parent: Parent, name: str) -> Move:
    column, columns = f"t.{parent['key']}", ", ".join(parent["stored_columns"])
    within = all_of(
        f"{column} >= {layout.literal(span.lower)}", f"{column} < {layout.literal(span.upper)}"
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


def time_covered(table: LayoutFacts, now: int) -> Covered:
    layout = read_layout(table)
    return {
        "covered_until": layout.key.moment(layout.covered_until(now)),
        "running_out": layout.is_running_out(now),
    }
