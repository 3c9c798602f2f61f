"""Reading chunks as if each had the system columns of an ordinary table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from ..base.sql import FALSE, columns, literal

# Where a row lies for a sweep by blocks. All compressed rows count as lying in the first block.
PLACE = '"#place"'
# The id of a transaction that every snapshot sees as ended.
_LONG_AGO = "'2'::xid"


class ChunkFacts(TypedDict):
    name: str
    is_compressed: bool
    # False if it shares a time with a compressed chunk, and so is left out of plans with it.
    is_writable: bool
    compressed_rows: int
    # The transaction in which a purge decompressed it.
    decompressed_by: str | None


class HypertableFacts(TypedDict):
    """What retention._hypertable_facts() returns."""

    name: str
    columns: list[str]
    stand_in_ctid: str
    # A condition on the row `t` that keeps the compressed chunks out of a plan.
    is_writable: str
    chunks: list[ChunkFacts]


class Source(NamedTuple):
    """A hypertable or one chunk, as a statement names it."""

    hypertable: HypertableFacts
    chunks: Sequence[ChunkFacts]
    is_writable: str

    @property
    def unwritable(self) -> Source:
        return self._replace(chunks=[chunk for chunk in self.chunks if not chunk["is_writable"]])

    def fields(self, alias: str) -> str:
        return columns(alias, self.hypertable["columns"])

    def rows(self, percent: str | None = None, *, as_written: bool = False) -> str:
        """A subquery with its rows, or with about so many `percent` of them.

        With `as_written`, decompressing a row does not count as writing it.
        """
        # Branches without a WHERE let PostgreSQL skip chunks and use their indexes.
        branches = (self._branch(chunk, percent, as_written) for chunk in self.chunks)
        return f"({' UNION ALL '.join(branches)})"

    def _branch(self, chunk: ChunkFacts, percent: str | None, as_written: bool) -> str:
        ctid, place, xmin, xmax, sample = "t.ctid", "t.ctid", "t.xmin", "t.xmax", ""
        if chunk["is_compressed"]:
            ctid, place = self.hypertable["stand_in_ctid"], "'(0,1)'::tid"
            xmin, xmax = _LONG_AGO, "'0'::xid"
        elif as_written and (xid := chunk["decompressed_by"]):
            xmin = f"CASE WHEN t.xmin = {literal(xid)}::xid THEN {_LONG_AGO} ELSE t.xmin END"
        if percent and chunk["is_compressed"]:
            # It has no blocks to draw from, so its first rows must stand for the others.
            share = f"ceil({max(chunk['compressed_rows'], 1)} * ({percent}) / 100)::bigint"
            sample = f" LIMIT CASE WHEN ({percent}) < 100 THEN {share} END"
        elif percent:
            sample = f" TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)"
        return (
            f"(SELECT {self.fields('t')}, t.tableoid, {ctid} AS ctid, {place} AS {PLACE},"
            f" {xmin} AS xmin, {xmax} AS xmax FROM {chunk['name']} AS t{sample})"
        )


def all_rows(hypertable: HypertableFacts) -> str:
    return sources_by_name([hypertable])[hypertable["name"]].rows()


def sources_by_name(hypertables: Sequence[HypertableFacts]) -> dict[str, Source]:
    sources = {}
    for hypertable in hypertables:
        chunks = hypertable["chunks"]
        sources[hypertable["name"]] = Source(hypertable, chunks, hypertable["is_writable"])
        for chunk in chunks:
            # An uncompressed chunk that is named by itself has no other in its plan.
            if chunk["is_compressed"]:
                sources[chunk["name"]] = Source(hypertable, [chunk], FALSE)
    return sources
