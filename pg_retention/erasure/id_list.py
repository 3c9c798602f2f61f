"""A list of subjects' ids, as people save one from a spreadsheet, psql or an editor.

A misread id is worse than a refused file: its request would be done at once, with nothing erased.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from pg_retention import output
from pg_retention.errors import Failure, suggestion
from pg_retention.text_file import read_text

# Room for a million UUIDs.
MAX_LIST_BYTES = 64 * 1024 * 1024
# The rarest in ids comes first, since a list with semicolons may have unquoted commas.
_DELIMITERS = "\t;,"
_OTHER_QUOTES = re.compile("['\u2018](.*)['\u2019]|\u201c(.*)\u201d")
# No column is called this: an email address, a UUID, or anything without a letter.
_NO_HEADER = re.compile(r"\S+@\S+|[0-9a-f]{8}-?[0-9a-f-]{24,27}|[\W\d_]+", re.IGNORECASE)
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    id: str
    # Where the user wrote it, as in 'line 3 of "ids.csv"'; empty for the command line.
    place: str

    def __str__(self) -> str:
        return f'"{self.id[:200]}"' + (f" at {self.place}" if self.place else "")


class IdList:
    """The file is read once, since it may be a pipe. Each database then judges its first line."""

    def __init__(self, path: str, column: str | None, has_header: bool | None) -> None:
        self._path = path
        text = read_text("/dev/stdin" if path == "-" else path, MAX_LIST_BYTES)
        # Excel's note of the delimiter becomes a blank line.
        text = re.sub(r"\Asep=.$", "", text, flags=re.MULTILINE)
        # The other columns of a table may have any text, so only its header can tell.
        telling = text if column is None else text.lstrip("\n ").partition("\n")[0]
        rows = self._rows(text, _delimiter_in(telling))
        header = next(rows, ("", []))[1] if column is not None or has_header else None
        if column is not None:
            self._entries = list(self._in_column(column, header or [], rows))
        else:
            self._entries = list(_only_values(rows))
        self._may_have_header = header is None and has_header is None
        self._require_some(self._entries)

    def entries(self, fits: Callable[[str], bool], column_names: Collection[str]) -> list[Entry]:
        """Return the ids, given what fits the kind, and what a column of them may be called."""
        first, *rest = self._entries
        if not self._may_have_header or _NO_HEADER.fullmatch(first.id):
            return self._entries
        if fits(first.id):
            names = {_letters(name) for name in column_names}
            is_header = _letters(first.id) in names and all(
                _NO_HEADER.fullmatch(entry.id) for entry in rest
            )
        else:
            # With a digit in it, it may be a mistyped id.
            is_header = not re.search(r"\d", first.id)
        if not is_header:
            raise Failure(
                f"{first} could be a header or an id",
                hint="Say which with --header or --no-header.",
            )
        output.remark(f"{first} is read as a header.")
        return self._require_some(rest)

    def _require_some(self, entries: list[Entry]) -> list[Entry]:
        if not entries:
            raise Failure(f'"{self._path}" has no ids')
        return entries

    def _rows(self, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
        """Yield the place and the cells of each row that has anything in it."""
        # Strict CSV allows no space after a closing quote.
        trimmed = re.sub(r'(?<=") +$', "", text, flags=re.MULTILINE)
        reader = csv.reader(
            io.StringIO(trimmed), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        while True:
            place = f'line {reader.line_num + 1} of "{self._path}"'
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                raise Failure(f"{place} is not valid CSV", detail=f"{error}.") from None
            if any(cells):
                yield place, cells

    def _in_column(
        self, column: str, header: list[str], rows: Iterator[tuple[str, list[str]]]
    ) -> Iterator[Entry]:
        found = [at for at, name in enumerate(header) if name.casefold() == column.casefold()]
        if len(found) != 1:
            raise Failure(
                f'the first line of "{self._path}" has {len(found) or "no"} columns "{column}"',
                hint=None if found else suggestion(column, header),
            )
        for place, cells in rows:
            if len(cells) != len(header):
                raise Failure(f"{place} has {len(cells)} columns, and the header has {len(header)}")
            if not cells[found[0]]:
                raise Failure(f'{place} has nothing in the column "{column}"')
            yield _entry(cells[found[0]], place)


def _delimiter_in(text: str) -> str:
    unquoted = re.sub('"[^"]*"', "", text)
    return next((mark for mark in _DELIMITERS if mark in unquoted), ",")


def _only_values(rows: Iterator[tuple[str, list[str]]]) -> Iterator[Entry]:
    """A spreadsheet pads its rows with empty cells, which do no harm."""
    used = set()
    for place, cells in rows:
        used |= {at for at, cell in enumerate(cells) if cell}
        if len(used) > 1:
            raise Failure(
                f"there is more than one column at {place}",
                hint="Name the column of the ids with --column, or write one id on each line."
                " An id with a comma or a semicolon needs double quotes.",
            )
        yield _entry("".join(cells), place)


def _entry(cell: str, place: str) -> Entry:
    if not cell.isprintable():
        raise Failure(
            f"the id at {place} has an invisible character",
            detail=f"It reads {cell[:200]!a}.",
            hint="Remove it, or save the file as UTF-8.",
        )
    if _ROUNDED_NUMBER.fullmatch(cell):
        raise Failure(
            f'"{cell}" at {place} is a number that a spreadsheet has rounded',
            hint="Export the ids again, from a column formatted as text.",
        )
    quoted = _OTHER_QUOTES.fullmatch(cell)
    return Entry(quoted[1] or quoted[2] or "" if quoted else cell, place)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
