"""What SQL asks in order to create the partitions that are missing."""

from __future__ import annotations

from typing import TypedDict

from ..base.sql import all_of, any_of
from ..model.catalog import Catalog
from ..model.edges import comparisons
from ..model.facts import Facts
from . import ddl
from .calendar import Span
from .facts import PLAIN, LayoutFacts, Parent, Sibling
from .layout import Layout, read_layout


class Move(TypedDict):
    """Statements about the rows of the default partition that belong in a new one."""

    # Their FROM and WHERE clauses, for a row `t`.
    rows: str
    count: str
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
    return {
        "rows": rows,
        "count": f"SELECT count(*) FROM (SELECT {rows} LIMIT $1::bigint) AS found",
        "move": f"WITH gone AS (DELETE {rows} RETURNING {columns}), "
        f"moved AS (INSERT INTO {name} ({columns}) SELECT * FROM gone RETURNING 1) "
        "SELECT count(*) FROM moved",
    }


def referred_to(facts: Facts, partition: int, rows: str) -> str:
    """A query for whether a foreign key refers to one of a Move's `rows`."""
    catalog = Catalog(facts)
    family = catalog.tables[partition].family
    referrers = (
        f"EXISTS (SELECT FROM {catalog.tables[key['child']].name} AS c"
        f" WHERE {all_of(*comparisons(catalog, key))})"
        for key in catalog.keys
        if catalog.tables[key["parent"]].family & family
    )
    return f"SELECT EXISTS (SELECT FROM (SELECT t.* {rows}) AS p WHERE {any_of(*referrers)})"
