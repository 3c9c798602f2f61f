"""Children that name their parent by a type and an id, as in `owner_type` and `owner_id`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..base.sql import identifier, literal
from .keyless import Names, stem
from .names import noun
from .references import Confirmation, Reference, TypeTest, can_refer, confirm
from .samples import Sampler
from .schema import Column, Key, Schema, Table

_TYPE = re.compile("(?:(.+)_)?(?:type|kind|class|model|table)(?:_name|_id)?")
# Ids that could be any table's.
_ANY_ID = re.compile("(.+_)?(?:object|entity|record|resource|target|item|row|model)_(?:id|pk)")
# A type is a class's or a table's name. Other values never leave the query.
_LABEL = r"^[A-Za-z_][A-Za-z0-9_:.\\]{0,99}$"
_MOST_TYPES = 50
_MOST_NAMING_COLUMNS = 3


class Pair(NamedTuple):
    table: Table
    type: Column
    id: Column
    # Where the type is a key to a table of types.
    lookup: Key | None


def pairs_of(table: Table, schema: Schema) -> Iterator[Pair]:
    keyed = schema.keyed_columns(table)
    ids = [column for column in table.columns.values() if column.name not in keyed and stem(column)]
    for column in table.columns.values():
        named = _TYPE.fullmatch(column.words)
        if not named:
            continue
        lookup = next(
            (k for k in schema.keys_from[table] if k.child_columns == [column.name]), None
        )
        if lookup or column.family == "text" or column.labels is not None:
            partners = [c for c in ids if named[1] and stem(c) == noun(named[1]) and c != column]
            for partner in partners or _general_ids(column, ids):
                yield Pair(table, column, partner, lookup)


def _general_ids(type_column: Column, ids: list[Column]) -> list[Column]:
    """`to_content_type` goes with `to_object_id`, and any other type with a plain `object_id`."""
    prefixes = [(c, found[1] or "") for c in ids if (found := _ANY_ID.fullmatch(c.words))]
    own = [column for column, prefix in prefixes if prefix and type_column.words.startswith(prefix)]
    return own or [column for column, prefix in prefixes if not prefix]


def references(
    pair: Pair, names: Names, sampler: Sampler, role: str | None = None
) -> Iterator[tuple[Reference, Confirmation]]:
    """For each type in a sample that names a table, the reference if its ids bear it out."""
    for name, test in _types(pair, sampler, role):
        parents = next(filter(None, (names.tables(n, pair.table) for n in _nouns(name))), [])
        for parent in parents:
            for key in [key for key in parent.ids if can_refer(pair.id, key)][:1]:
                reference = Reference(parent, (key,), pair.table, (pair.id,), only_where=test)
                confirmation = confirm(reference, sampler, role)
                if confirmation.is_confirmed and parent is not pair.table:
                    yield reference, confirmation


def _nouns(label: str) -> list[str]:
    """`Shop::Order` may be the table `shop_orders`, or else `orders`."""
    parts = re.split(r"[:.\\ ]+", label)
    return [noun("_".join(parts[start:])) for start in range(len(parts))]


def _types(pair: Pair, sampler: Sampler, role: str | None) -> Iterator[tuple[str, TypeTest]]:
    sample = f"({sampler.rows_of(pair.table, [pair.type])}) AS t"
    if not pair.lookup:
        for label in _labels([pair.type.sql], sample, sampler, [pair.table], role):
            yield label, TypeTest(pair.type, f"= {literal(label)}")
        return
    types = pair.lookup.parent
    key = types.columns[pair.lookup.parent_columns[0]]
    naming = [c for c in types.columns.values() if c.family == "text"]
    if not naming or len(naming) > _MOST_NAMING_COLUMNS:
        return
    source = f"{sample} JOIN {types.name} AS k ON k.{identifier(key.name)} = {pair.type.sql}"
    values = [f"k.{identifier(column.name)}" for column in naming]
    for label in _labels(values, source, sampler, [pair.table, types], role):
        # The types are named rather than numbered, since their numbers differ between databases.
        is_it = " AND ".join(f"{c.of('k')} = {literal(v)}" for c, v in zip(naming, label.split()))
        subquery = f"IN (SELECT {key.of('k')} FROM {types.name} AS k WHERE {is_it})"
        yield label, TypeTest(pair.type, subquery, (types,))


def _labels(
    values: list[str], source: str, sampler: Sampler, tables: list[Table], role: str | None
) -> list[str]:
    """The commonest types. One that has several columns comes with spaces between them."""
    texts = [f'substr({value}::text, 1, 101) COLLATE "C"' for value in values]
    are_names = " AND ".join(f"{text} ~ '{_LABEL}'" for text in texts)
    query = (
        f"SELECT concat_ws(' ', {', '.join(texts)}), count(*) FROM {source} WHERE {are_names}"
        f" GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {_MOST_TYPES}"
    )
    return sorted(sampler.ask(query, *tables, role=role).counts)
