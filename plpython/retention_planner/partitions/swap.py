"""The statements that make a copy of a partition, and put it in the partition's place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ..base.sql import identifier, literal
from . import ddl
from .facts import PLAIN, Index, Original


class SwapStatements(TypedDict):
    # Makes the empty copy, which nobody else may read.
    create: str
    freeze: str
    # Gives the frozen copy its indexes, before the partition is locked.
    build: str
    # Makes the copy look like the partition. It locks the tables that foreign keys refer to.
    dress: str
    # This runs while the parent is locked, and reads no row of the copy.
    swap: str


def swap_statements(original: Original, copy_name: str) -> SwapStatements:
    table = original["table"]
    schema = identifier(table["schema"])
    copy, places = f"{schema}.{identifier(copy_name)}", identifier(f"{copy_name}_places")
    indexes = {f"{copy_name}_{n}": index for n, index in enumerate(original["indexes"])}
    return {
        "create": "; ".join(_create(original, copy)),
        "freeze": f'CREATE INDEX {places} ON {copy} ("#place"); CLUSTER {copy} USING {places}',
        "build": "; ".join(_build(original, copy, indexes)),
        "dress": "; ".join(_dress(original, copy)),
        "swap": "; ".join(_swap(original, copy, indexes)),
    }


def _create(original: Original, copy: str) -> Iterator[str]:
    table = original["table"]
    yield (
        f"CREATE {'UNLOGGED ' * original['is_unlogged']}TABLE {copy} (LIKE {table['name']}"
        f' {ddl.INCLUDING} INCLUDING COMMENTS, "#place" tid, "#xmin" xid) USING heap'
        f" {ddl.storage(original['options'], table['tablespace'])}"
    )
    yield from ddl.without_default_grants(table, copy)
    yield f"ALTER TABLE {copy} ENABLE ROW LEVEL SECURITY"


def _build(original: Original, copy: str, indexes: dict[str, Index]) -> Iterator[str]:
    for name, index in indexes.items():
        yield from _index(index, name, identifier(original["table"]["schema"]), copy)
    yield f"ANALYZE {copy}"
    # With this, ATTACH need not read the rows.
    yield f'ALTER TABLE {copy} ADD CONSTRAINT "#bounds" CHECK ({original["condition"]})'


def _index(index: Index, name: str, schema: str, copy: str) -> Iterator[str]:
    # An index's definition does not name its tablespace, nor does every constraint's its options.
    yield f"SET LOCAL default_tablespace = {literal(index['tablespace'] or '')}"
    if index["constraint"]:
        yield f"ALTER TABLE {copy} ADD CONSTRAINT {identifier(name)} {index['constraint']}"
        if index["options"]:
            yield f"ALTER INDEX {schema}.{identifier(name)} SET {ddl.options(index['options'])}"
    else:
        unique = "UNIQUE " * index["is_unique"]
        yield f"CREATE {unique}INDEX {identifier(name)} ON {copy} {index['definition']}"


def _dress(original: Original, copy: str) -> Iterator[str]:
    changes = ['DROP "#place"', 'DROP "#xmin"', "DISABLE ROW LEVEL SECURITY"]
    for column in original["tuned_columns"]:
        name = identifier(column["name"])
        if column["statistics"] is not None:
            changes.append(f"ALTER {name} SET STATISTICS {column['statistics']}")
        if column["options"]:
            changes.append(f"ALTER {name} SET {ddl.options(column['options'])}")
    yield f"ALTER TABLE {copy} {', '.join(changes)}"
    for key in original["foreign_keys"]:
        yield f"ALTER TABLE {copy} ADD CONSTRAINT {identifier(key['name'])} {key['definition']}"
    yield from ddl.dress(original["table"], ddl.NewTable(copy, PLAIN, None))
    yield f"COMMENT ON TABLE {copy} IS NULL"


def _swap(original: Original, copy: str, indexes: dict[str, Index]) -> Iterator[str]:
    table = original["table"]
    name, schema = table["name"], identifier(table["schema"])
    yield f"DROP TABLE {name}"
    yield f"ALTER TABLE {copy} RENAME TO {identifier(table['table'])}"
    for interim, index in indexes.items():
        own = identifier(index["name"])
        yield f"ALTER INDEX {schema}.{identifier(interim)} RENAME TO {own}"
        if index["is_replica_identity"]:
            yield f"ALTER TABLE {name} REPLICA IDENTITY USING INDEX {own}"
        if index["is_clustered"]:
            yield f"ALTER TABLE {name} CLUSTER ON {own}"
    yield f"ALTER TABLE {original['parent']} ATTACH PARTITION {name} {original['bounds']}"
    yield f'ALTER TABLE {name} DROP CONSTRAINT "#bounds"'
    yield from original["comments"]
