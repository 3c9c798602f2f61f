"""What a database with TimescaleDB asks."""

from ..timescale.chunk_walk import any_row_goes, chunks_with_work, skip_walk
from ..timescale.rewrite import for_chunks
from ..timescale.sources import all_rows

__all__ = ["all_rows", "any_row_goes", "chunks_with_work", "for_chunks", "skip_walk"]
