"""Reading chunks as if each had the system columns of an ordinary table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from ..base.sql import FALSE, any_of, columns, literal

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
    # Up to this many chunks are each read by name.
    most_listed: int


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
        if percent or len(self.chunks) <= max(self.hypertable["most_listed"], 1):
            # Branches without a WHERE let a join skip chunks and use their indexes.
            branches = [self._chunk(chunk, percent, as_written) for chunk in self.chunks]
        else:
            branches = self._through_hypertable(as_written)
        return f"({' UNION ALL '.join(branches)})"

    def _through_hypertable(self, as_written: bool) -> list[str]:
        """A few branches however many chunks there are, since planning each takes memory."""
        whole = f"{self.hypertable['name']} AS t WHERE"
        writable = [chunk for chunk in self.chunks if chunk["is_writable"]]
        # These share a time with a compressed chunk, so no condition on time sets them apart.
        mixed = [c for c in self.chunks if not (c["is_writable"] or c["is_compressed"])]
        branches = [self._chunk(chunk, None, as_written) for chunk in mixed]
        if len(writable) + len(mixed) < len(self.chunks):
            others = (f" AND t.tableoid <> {literal(c['name'])}::regclass" for c in mixed)
            branches.append(self._compressed(f"{whole} NOT ({self.is_writable}){''.join(others)}"))
        if writable:
            branches.append(self._ordinary(f"{whole} {self.is_writable}", writable, as_written))
        return branches

    def _chunk(self, chunk: ChunkFacts, percent: str | None, as_written: bool) -> str:
        table = f"{chunk['name']} AS t"
        if not chunk["is_compressed"]:
            sample = f" TABLESAMPLE SYSTEM ({percent}) REPEATABLE (0)" if percent else ""
            return self._ordinary(table + sample, [chunk], as_written)
        if percent:
            # It has no blocks to draw from, so its first rows must stand for the others.
            share = f"ceil({max(chunk['compressed_rows'], 1)} * ({percent}) / 100)::bigint"
            table += f" LIMIT CASE WHEN ({percent}) < 100 THEN {share} END"
        return self._compressed(table)

    def _compressed(self, scan: str) -> str:
        stand_in = self.hypertable["stand_in_ctid"]
        return self._branch(scan, stand_in, "'(0,1)'::tid", _LONG_AGO, "'0'::xid")

    def _ordinary(self, scan: str, chunks: Sequence[ChunkFacts], as_written: bool) -> str:
        ours = [f"t.xmin = {literal(xid)}::xid" for c in chunks if (xid := c["decompressed_by"])]
        xmin = f"CASE WHEN {any_of(*ours)} THEN {_LONG_AGO} ELSE t.xmin END"
        return self._branch(
            scan, "t.ctid", "t.ctid", xmin if ours and as_written else "t.xmin", "t.xmax"
        )

    def _branch(self, scan: str, ctid: str, place: str, xmin: str, xmax: str) -> str:
        return (
            f"(SELECT {self.fields('t')}, t.tableoid, {ctid} AS ctid, {place} AS {PLACE},"
            f" {xmin} AS xmin, {xmax} AS xmax FROM {scan})"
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
