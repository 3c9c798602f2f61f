"""What the command prints: data on standard output, remarks on standard error.

Names, reasons and ids come from users, so nothing printed here is read as markup or passed to the
terminal as a control sequence. rich is imported on first use.
"""

from __future__ import annotations

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TextIO

from pg_retention.errors import Failure

if TYPE_CHECKING:
    from psycopg.errors import Diagnostic

Rows = Sequence[Mapping[str, Any]]

# Control characters, line separators, overrides of the writing direction, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# How Python keeps a byte that is not UTF-8.
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_GAP = 2
_PROSE_WIDTH = 30
# rich lays out about two thousand rows a second.
_MOST_ROWS_FITTED = 1000
_VERDICT_COLUMNS = ("state", "outcome", "severity")
_COLOURS = {
    verdict: colour
    for colour, verdicts in {
        "green": "ok done",
        "yellow": "behind paused stopped deferred interrupted warning blocked",
        "bold red": "failing failed broken error incomplete",
    }.items()
    for verdict in verdicts.split()
}


# While a thread works on one database of several: its name, and the data printed for it.
_diverted: ContextVar[tuple[str, TextIO] | None] = ContextVar("diverted", default=None)


@contextmanager
def diverted(database: str) -> Iterator[io.StringIO]:
    """Collect the block's data instead of printing it, and begin its remarks with the name."""
    data = io.StringIO()
    token = _diverted.set((database, data))
    try:
        yield data
    finally:
        _diverted.reset(token)


def is_diverted() -> bool:
    return _diverted.get() is not None


def _out() -> TextIO:
    return place[1] if (place := _diverted.get()) else sys.stdout


def plain(text: str) -> str:
    """Spell out whatever could move the cursor or pass for another line."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), _legible(text))


def _legible(text: str, escape: str = "\\x") -> str:
    return _STRAY_BYTE.sub(lambda found: f"{escape}{ord(found[0]) & 0xFF:02x}", text)


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def say(text: str = "") -> None:
    print(plain(text), file=_out(), flush=True)


def remark(text: str = "") -> None:
    name = f"{place[0]}: " if (place := _diverted.get()) else ""
    # One write, so that the lines of two threads do not mix.
    print(plain(name + text) + "\n", end="", file=sys.stderr, flush=True)


def warn(message: str, *, detail: str | None = None, hint: str | None = None) -> None:
    _report("WARNING", message, detail, hint)


def error(failure: Failure) -> None:
    _report("ERROR", failure.message, failure.detail, failure.hint)


def notice(said: Diagnostic) -> None:
    level = said.severity_nonlocalized or "NOTICE"
    _report(level, said.message_primary or "", said.message_detail, said.message_hint)


def _report(level: str, message: str, detail: str | None, hint: str | None) -> None:
    for label, text in ((level, message), ("DETAIL", detail), ("HINT", hint)):
        for number, line in enumerate(text.split("\n") if text else ()):
            remark(f"  {line.strip()}" if number else f"{label}:  {line}")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def pairs(values: Mapping[str, object]) -> str:
    return "; ".join(f"{name}: {cell(name, value)}" for name, value in values.items())


def jsonable(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return str(value)


_encode = json.JSONEncoder(default=jsonable).encode


def _as_json(value: object) -> str:
    text = _encode(value)
    if "\\udc" not in text:
        return text
    # JSON has no way to write a stray byte, so it is spelled out as in a table.
    unescaped = json.dumps(value, default=jsonable, ensure_ascii=False)
    return _encode(json.loads(_legible(unescaped, escape="\\\\x")))


def json_value(value: object) -> None:
    print(_as_json(value), file=_out(), flush=True)


def json_rows(rows: Iterable[Mapping[str, Any]]) -> None:
    """Print an array with a row on each line, without holding the rows in memory."""
    before = "["
    for row in rows:
        _out().write(f"{before}\n{_as_json(row)}")
        before = ","
    print("[]" if before == "[" else "\n]", file=_out(), flush=True)


def done(value: object, as_json: bool, sentence: str) -> None:
    if as_json:
        json_value(value)
    else:
        say(sentence)


def show(
    rows: Iterable[Mapping[str, Any]],
    as_json: bool,
    *,
    empty: str,
    columns: str | None = None,
    spare: str = "",
) -> None:
    """Print every column as JSON, or the chosen ones as a table."""
    if as_json:
        json_rows(rows)
    elif listed := list(rows):
        table(listed, columns, spare=spare)
    else:
        say(empty)


def table(rows: Rows, columns: str | None = None, *, spare: str = "") -> None:
    """Print the columns that hold anything. A narrow terminal loses the `spare` ones, in order."""
    from rich.cells import cell_len

    names = columns.split() if columns else list(rows[0])
    cells = {name: [cell(name, row[name]) for row in rows] for name in names}
    widths = {
        name: max(map(cell_len, [name, *texts])) for name, texts in cells.items() if any(texts)
    }
    numeric = {name for name in widths if any(is_number(row[name]) for row in rows)}
    if _out().isatty() and len(rows) <= _MOST_ROWS_FITTED:
        _print_fitted(cells, widths, numeric, spare.split())
        return

    def padded(name: str, text: str) -> str:
        gap = " " * (widths[name] - cell_len(text))
        return gap + text if name in numeric else text + gap

    # A row stays on one line, for grep.
    for texts in (widths, *zip(*(cells[name] for name in widths), strict=True)):
        print((" " * _GAP).join(map(padded, widths, texts)).rstrip(), file=_out())
    _out().flush()


def _print_fitted(
    cells: dict[str, list[str]], widths: dict[str, int], numeric: set[str], spare: list[str]
) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console()
    # Prose can wrap, so it need not push other columns out.
    for name in spare:
        if _total({n: min(width, _PROSE_WIDTH) for n, width in widths.items()}) > console.width:
            widths.pop(name, None)
    _narrow(widths, console.width, fixed=numeric)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for name, width in widths.items():
        side: Any = "right" if name in numeric else "left"
        grid.add_column(Text(name), justify=side, width=width, overflow="fold")
    for texts in zip(*(cells[name] for name in widths), strict=True):
        styled = zip(widths, texts, strict=True)
        grid.add_row(*(Text(text, _style(name, text)) for name, text in styled))
    console.print(grid)


def _total(widths: dict[str, int]) -> int:
    return sum(widths.values()) + _GAP * (len(widths) - 1)


def _narrow(widths: dict[str, int], room: int, fixed: set[str]) -> None:
    """Take from the widest text column until the table fits. Half a number would mislead."""
    flexible = [name for name in widths if name not in fixed]
    for name in flexible:
        widths[name] = min(widths[name], room)
    while flexible and _total(widths) > room:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] == 1:
            break
        widths[widest] -= 1


def _style(column: str, text: str) -> str:
    return _COLOURS.get(text, "") if column in _VERDICT_COLUMNS else ""


def is_number(value: object) -> bool:
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if is_number(value) and not column.endswith(("_id", "pid")):
        return size(int(value)) if column.endswith("bytes") else f"{value:,}"
    if isinstance(value, datetime):
        if value.time() == time.min:
            return value.date().isoformat()
        return value.isoformat(" ", "seconds").removesuffix(":00" if value.tzinfo else "")
    if isinstance(value, timedelta):
        return duration(value)
    if isinstance(value, list):
        return ", ".join(cell(column, item) for item in value)
    if isinstance(value, dict):
        return plain(json.dumps(value, ensure_ascii=False))
    return plain(str(value))


def size(amount: float) -> str:
    """Spell a number of bytes in PostgreSQL's units."""
    for unit in ("B", "kB", "MB", "GB"):
        if amount < 10 * 1024:
            return f"{amount:,.0f} {unit}"
        amount /= 1024
    return f"{amount:,.0f} TB"


def duration(length: timedelta) -> str:
    seconds = length.total_seconds()
    for unit, unit_length in (("days", 86400), ("hours", 3600), ("min", 60)):
        if abs(seconds) >= 2 * unit_length:
            return f"{seconds / unit_length:,.0f} {unit}"
    return f"{seconds:.3g} s" if abs(seconds) >= 0.001 else "0 s"
