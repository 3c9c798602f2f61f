"""The tables that a column's name says it refers to, where no foreign key does."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from .names import endings, noun
from .references import Confirmation, Reference, can_refer, confirm
from .samples import Sampler
from .schema import Column, Schema, Table

_ID_WORD = "(id|uuid|guid|ulid|key|pk|fk|ref|no|nr|number|code)"
_NAMES_AN_ID = re.compile(f"(.+)_{_ID_WORD}|(.{{3,}}?)(id)")
# More tables than this for one name, and the name says too little.
_MOST_PARENTS = 3


def stem(column: Column) -> str | None:
    """What the column holds an id of: `order` for `order_id`, `orderId` and `orderid`."""
    named = _NAMES_AN_ID.fullmatch(column.words)
    return noun(named[1] or named[3]) if named else None


class Names:
    """Finds tables by what other tables call them."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._whole: dict[str, list[Table]] = defaultdict(list)
        self._ending: dict[str, list[Table]] = defaultdict(list)
        self._composite: dict[str, list[tuple[Table, tuple[Column, ...]]]] = defaultdict(list)
        for table in schema.tables.values():
            self._whole[table.noun.replace("_", "")].append(table)
            # Frameworks put the application's name in front, as in `shop_order`.
            for ending in endings(table.noun)[1:]:
                self._ending[ending.replace("_", "")].append(table)
            for columns in table.identities:
                for column in columns:
                    if len(columns) > 1 and stem(column) in endings(table.noun):
                        self._composite[column.name].append((table, columns))

    def tables(self, name: str, near: Table) -> list[Table]:
        """The tables that `near` may mean by this noun. Those of its own schema hide all others."""
        indexes = [index.get(name.replace("_", ""), []) for index in (self._whole, self._ending)]
        own = [[table for table in found if table.schema == near.schema] for found in indexes]
        found = own[0] or own[1] or (indexes[0] if len(indexes[0]) == 1 else [])
        if len(found) > 1:
            prefix = near.noun.partition("_")[0] + "_"
            found = [table for table in found if table.noun.startswith(prefix)] or found
        return found if len(found) <= _MOST_PARENTS else []

    def references_from(self, child: Table) -> Iterator[list[Reference]]:
        """For each column that may refer to another table, the rival readings of it."""
        keyed = self._schema.keyed_columns(child)
        for column in child.columns.values():
            if column.name not in keyed:
                rivals = self._by_name(child, column) or self._by_shared_id(child, column)
                if rivals := [*self._by_composite_id(child, column), *rivals]:
                    yield rivals

    def _by_name(self, child: Table, column: Column) -> list[Reference]:
        name = stem(column)
        # A column may be named just for its parent, but `order` is as often a place in a list.
        may_be_bare = column.family != "number" or "_" in column.words or column.is_indexed
        for ending in endings(name) if name else [noun(column.name)] * may_be_bare:
            parents = self.tables(ending, child)
            if child in parents:
                break
            found = [
                Reference(parent, (key,), child, (column,), belongs=name in (ending, None))
                for parent in parents
                for key in _ids_for(column, parent)
            ]
            if found:
                return found
        return []

    def _by_shared_id(self, child: Table, column: Column) -> list[Reference]:
        """A side table such as `message_bodies`, whose own id is its message's."""
        if column not in child.ids[:1] or column.has_default or "_" not in child.noun:
            return []
        name = child.noun.rpartition("_")[0]
        # A child that names its parent in another column has ids of its own.
        if any(stem(other) in endings(name) for other in child.columns.values() if other != column):
            return []
        keyed = {key.parent for key in self._schema.keys_from[child]}
        return [
            Reference(parent, (key,), child, (column,))
            for parent in self.tables(name, child)
            for key in parent.ids
            if parent is not child and parent not in keyed
            if key.name == column.name and can_refer(column, key)
        ]

    def _by_composite_id(self, child: Table, column: Column) -> list[Reference]:
        """A child with all the columns of an id such as (`job_id`, `run_id`) in `job_run`."""
        found = [
            Reference(parent, keys, child, tuple(child.columns[key.name] for key in keys))
            for parent, keys in self._composite.get(column.name, ())
            if parent is not child
            and all(k.name in child.columns and can_refer(child.columns[k.name], k) for k in keys)
        ]
        named = self.tables(stem(column) or "", child) if found else []
        return [reference for reference in found if reference.parent in named]


def _ids_for(column: Column, parent: Table) -> list[Column]:
    """The parent's ids that the column could hold, the likeliest first."""
    keys = [key for key in parent.ids if can_refer(column, key)]
    last_word = column.words.rpartition("_")[2]
    keys.sort(
        key=lambda k: (k.name != column.name, k.family != column.family, k.words != last_word)
    )
    # `order_items.order_id` may be unique, but it is the id of an order and not of an item.
    own = [key for key in keys if stem(key) in (None, stem(column), *endings(parent.noun))]
    return own[:_MOST_PARENTS]


def best_reading(
    rivals: list[Reference], sampler: Sampler, role: str | None = None
) -> tuple[Reference, Confirmation]:
    """The reading that most values bear out, or else the first."""
    tried = [(reference, confirm(reference, sampler, role)) for reference in rivals]
    return max(tried, key=lambda pair: (pair[1].is_confirmed, pair[1].is_confirmed * pair[1].share))
