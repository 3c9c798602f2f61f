"""How a table's columns become those of a Parquet file, with no value lost.

A type that Parquet has is stored as that, and any other as the text that PostgreSQL reads back.
The few values that a Parquet type lacks, such as a NaN in a decimal, go as text in one more column.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pg_retention.server import Row

EXACT = "retention_exact"

# A value's text is the same whatever the role's settings, and reads back as the same value.
SETTINGS = (
    "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL TimeZone = 'UTC';"
    " SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = postgres;"
    " SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;"
    " SET LOCAL standard_conforming_strings = on"
)
_PLAIN = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "boolean": pa.bool_(),
}
_DECIMAL = re.compile(r"numeric\((\d+),(\d+)\)")
# Readers such as DuckDB would turn a wider one into a float.
_MOST_DIGITS = 38


class Column(NamedTuple):
    name: str
    # As PostgreSQL names it.
    type: str
    stored: pa.DataType
    # What COPY is to select, and how its text is parsed.
    sql: str
    parsed: pa.DataType
    is_hex: bool = False
    # True for a value that `stored` lacks.
    misfit: str | None = None


def _quoted(name: str) -> str:
    return 't."' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _with_infinities(value: str, number: str, bits: int) -> str:
    """The largest number stands for infinity, as it does in DuckDB, so that times still sort."""
    largest = 2 ** (bits - 1) - 1
    return (
        f"CASE WHEN isfinite({value}) THEN {number} WHEN {value} > 'epoch' THEN {largest}"
        f" WHEN {value} < 'epoch' THEN -{largest} END"
    )


def _column(name: str, type_: str, text: pa.DataType) -> Column:
    value, base = _quoted(name), re.sub(r"\(\d+\)", "", type_)
    microseconds = f"(extract(epoch FROM {value}) * 1000000)::bigint"
    decimal = _DECIMAL.fullmatch(type_)
    if base in _PLAIN:
        return Column(name, type_, _PLAIN[base], value, _PLAIN[base])
    if decimal and int(decimal[2]) <= int(decimal[1]) <= _MOST_DIGITS:
        stored = pa.decimal128(int(decimal[1]), int(decimal[2]))
        return Column(name, type_, stored, value, stored, misfit=f"{value} = 'NaN'")
    if base == "date":
        days = _with_infinities(value, f"{value} - date 'epoch'", 32)
        return Column(name, type_, pa.date32(), days, pa.int32())
    if base in ("timestamp with time zone", "timestamp without time zone"):
        stored = pa.timestamp("us", None if "without" in base else "UTC")
        # PostgreSQL counts from 2000, and so reaches thirty years further.
        is_late = f"{value} >= '294247-01-01' AND isfinite({value})"
        number = _with_infinities(value, microseconds, 64)
        return Column(name, type_, stored, number, pa.int64(), misfit=is_late)
    if base == "time without time zone":
        is_end = f"{value} = '24:00'"
        return Column(name, type_, pa.time64("us"), microseconds, pa.int64(), misfit=is_end)
    if base == "bytea":
        return Column(name, type_, pa.binary(), f"encode({value}, 'hex')", pa.binary(), True)
    if base == "uuid":
        digits = f"encode(uuid_send({value}), 'hex')"
        return Column(name, type_, pa.uuid(), digits, pa.binary(), True)
    # With no cast, which would trim a char(n), and could be anybody's function.
    return Column(name, type_, text, value, text)


class Layout:
    """The columns of one file."""

    def __init__(self, columns: Sequence[Row], has_encoding: bool) -> None:
        """A SQL_ASCII database has no encoding, so its text is stored as bytes."""
        text = pa.string() if has_encoding else pa.binary()
        self._columns = [_column(column["name"], column["type"], text) for column in columns]
        self._columns.append(self._exact(text))
        self.schema = pa.schema((column.name, column.stored) for column in self._columns)

    def _exact(self, text: pa.DataType) -> Column:
        name, odd = EXACT, [column for column in self._columns if column.misfit]
        while any(column.name == name for column in self._columns):
            name += "_"
        names = ", ".join(_literal(column.name) for column in odd)
        values = ", ".join(f"CASE WHEN {c.misfit} THEN {_quoted(c.name)}::text END" for c in odd)
        exact = f"jsonb_strip_nulls(jsonb_object(ARRAY[{names}], ARRAY[{values}]))"
        has_any = " OR ".join(f"({column.misfit})" for column in odd)
        return Column(name, "jsonb", text, f"CASE WHEN {has_any} THEN {exact} END", text)

    @property
    def select_list(self) -> str:
        """It begins with a constant, since the parser would skip a byte order mark there."""
        values = (
            f"CASE WHEN NOT ({c.misfit}) THEN {c.sql} END" if c.misfit else c.sql
            for c in self._columns
        )
        return ", ".join(["0", *values])

    @property
    def described(self) -> list[Row]:
        return [{"name": c.name, "type": c.type, "stored_as": str(c.stored)} for c in self._columns]

    def parse(self, lines: bytearray) -> pa.Table:
        """Read whole rows of COPY's CSV, in which only a NULL is both empty and unquoted."""
        types = {str(number): c.parsed for number, c in enumerate(self._columns)}
        table = pyarrow.csv.read_csv(
            pa.py_buffer(lines),
            pyarrow.csv.ReadOptions(
                column_names=["constant", *types], block_size=len(lines) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                true_values=["t"],
                false_values=["f"],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        arrays = map(_as_stored, self._columns, (c.combine_chunks() for c in table.columns))
        return pa.Table.from_arrays(list(arrays), schema=self.schema)


def _as_stored(column: Column, values: pa.Array) -> pa.Array:
    if column.is_hex:
        values = _from_hex(values)
    if column.stored == pa.uuid():
        return pa.ExtensionArray.from_storage(pa.uuid(), values.cast(pa.binary(16)))
    return values.cast(column.stored)


def _from_hex(values: pa.Array) -> pa.Array:
    """All values lie in one buffer, so they are decoded at once and their offsets halved."""
    validity, offsets, digits = values.buffers()
    ends = pa.Array.from_buffers(pa.int32(), len(values) + 1, [None, offsets])
    content = bytes.fromhex(str(memoryview(digits)[: ends[-1].as_py()], "ascii"))
    halved = pc.divide(ends, pa.scalar(2, pa.int32())).buffers()[1]
    return pa.Array.from_buffers(
        pa.binary(), len(values), [validity, halved, pa.py_buffer(content)]
    )
