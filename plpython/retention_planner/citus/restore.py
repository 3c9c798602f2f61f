"""The facts of a restore, restated for one slice of the archives and their sources."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..model.catalog import Catalog
from .colocation import check_changeable
from .shard_facts import ShardOfTable, restate


def restore_on_shard(given: dict[str, Any], shards: Sequence[ShardOfTable]) -> dict[str, Any]:
    """`given` is a RestoreFacts. A table can have been given a trigger since it was purged."""
    catalog = Catalog(given["facts"])
    for fact in given["archives"]:
        if fact["policy"] == given["policy"] and fact["source"] in catalog.tables:
            check_changeable(catalog.tables[fact["source"]])
    return restate(given, shards)
