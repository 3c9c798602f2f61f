"""Writing one Parquet file a row group at a time, and reading it back."""

import hashlib
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_BLOCK_BYTES = 4 << 20


class Written(NamedTuple):
    rows: int
    bytes: int
    sha256: str
    # A digest of the values that went in, which those that are read back must have too.
    values: str


class _Summing:
    """Passes bytes on to a file, and notes their number and their digest."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size, self.digest = file, 0, hashlib.sha256()

    def write(self, content: bytes) -> None:
        self._file.write(content)
        self.digest.update(content)
        self.size += len(content)


def write(file: BinaryIO, schema: pa.Schema, groups: Iterable[pa.Table]) -> Written:
    summing, values, rows = _Summing(file), hashlib.sha256(), 0
    with pq.ParquetWriter(summing, schema, compression="zstd", write_page_checksum=True) as writer:
        for group in groups:
            writer.write_table(group, row_group_size=len(group))
            values.update(_digest(group))
            rows += len(group)
    return Written(rows, summing.size, summing.digest.hexdigest(), values.hexdigest())


def sha256_of(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := file.read(_BLOCK_BYTES):
        digest.update(block)
    return digest.hexdigest()


def reads_back_as(file: BinaryIO, written: Written) -> bool:
    """Whether the file has the bytes that were written, and they decode to the same values."""
    if sha256_of(file) != written.sha256:
        return False
    parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
    values = hashlib.sha256()
    for number in range(parquet.num_row_groups):
        values.update(_digest(parquet.read_row_group(number, use_threads=False)))
    return values.hexdigest() == written.values


def _digest(group: pa.Table) -> bytes:
    """Bit for bit, but for what lies behind a NULL. An equality would not hold for NaN."""
    digest = hashlib.sha256()
    for field, column in zip(group.schema, group.columns, strict=True):
        values = column.combine_chunks()
        values = values.storage if isinstance(values, pa.ExtensionArray) else values
        digest.update(f"{field.name} {field.type} {len(values)}".encode())
        digest.update(_content(values.is_null()))
        digest.update(_content(values := values.drop_null()))
        if values.type in (pa.string(), pa.binary()):
            digest.update(_content(pc.binary_length(values)))
    return digest.digest()


def _content(values: pa.Array) -> memoryview:
    """Of an array that has no NULL and is no slice of another."""
    if len(values) == 0:
        return memoryview(b"")
    if values.type == pa.bool_():
        values = values.cast(pa.uint8())
    if values.type in (pa.string(), pa.binary()):
        size = pc.sum(pc.binary_length(values)).as_py()
    else:
        size = len(values) * values.type.byte_width
    return memoryview(values.buffers()[-1] or b"")[:size]
