"""What the command prints: data on standard output, remarks on standard error.

Names, reasons and ids come from users, so nothing printed here is read as markup or passed to the
terminal as a control sequence. rich is imported on first use.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from pg_retention.errors import Failure

if TYPE_CHECKING:
    from psycopg.errors import Diagnostic

Rows = Sequence[Mapping[str, Any]]

# Control characters, line separators, overrides of the writing direction, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = 2
_PROSE_WIDTH = 30
# rich lays out about two thousand rows a second.
_MOST_ROWS_FITTED = 1000
_VERDICT_COLUMNS = ("state", "outcome", "severity")
_COLOURS = {
    verdict: colour
    for colour, verdicts in {
        "green": "ok done",
        "yellow": "behind paused stopped deferred interrupted warning",
        "bold red": "failing failed broken error",
    }.items()
    for verdict in verdicts.split()
}


def plain(text: str) -> str:
    """Spell out whatever could move the cursor or pass for another line."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def remark(text: str = "") -> None:
    print(plain(text), file=sys.stderr, flush=True)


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


def json_value(value: object) -> None:
    print(json.dumps(value, default=jsonable), flush=True)


def json_rows(rows: Iterable[Mapping[str, Any]]) -> None:
    """Print an array with a row on each line, without holding the rows in memory."""
    encode = json.JSONEncoder(default=jsonable).encode
    before = "["
    for row in rows:
        sys.stdout.write(f"{before}\n{encode(row)}")
        before = ","
    print("[]" if before == "[" else "\n]", flush=True)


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
    if sys.stdout.isatty() and len(rows) <= _MOST_ROWS_FITTED:
        _print_fitted(cells, widths, numeric, spare.split())
        return

    def padded(name: str, text: str) -> str:
        gap = " " * (widths[name] - cell_len(text))
        return gap + text if name in numeric else text + gap

    # A row stays on one line, for grep.
    for texts in (widths, *zip(*(cells[name] for name in widths), strict=True)):
        print((" " * _GAP).join(map(padded, widths, texts)).rstrip())
    sys.stdout.flush()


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
