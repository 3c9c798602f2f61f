"""Fitting the planner's statements to compressed chunks.

A compressed row can be read, but it has no ctid and cannot be locked. So:

- A scan that only reads sees every row. A compressed one gets a stand-in for its ctid.
- A scan that locks or changes rows is kept to the uncompressed chunks. The statement fails, and
  names the chunks, if the same scan would have found a row in any other.

No verdict therefore misses a row, and no row is changed that was not locked in the usual way.
Only the planner's own scans are touched, which it writes as `TABLE AS t`. PostgreSQL prints the
subqueries of a user's expression without AS, and those read compressed rows by themselves.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .sources import PLACE, HypertableFacts, Source, sources_by_name

_NAME = r'(?:"(?:[^"]|"")*"|[a-z_][a-z0-9_]*)'
_TOKEN = re.compile(
    rf"(?<![\w.])(?P<table>{_NAME}\.{_NAME})(?= AS [a-z]\b)"
    r"""|(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*")|(?P<open>\()|(?P<close>\))"""
)
# In an outline, a table, a quoted text and a pair of parentheses are each a letter and a number,
# between two NULs. No statement can have a NUL of its own.
_PART = re.compile(r"\0([TQG])(\d+)\0")
_TABLE = r"\0T(?P<table>\d+)\0"
_SCAN = re.compile(
    rf"(?<!INTO ){_TABLE} AS (?P<alias>[a-z])\b"
    r"(?: TABLESAMPLE SYSTEM (?P<percent>\0G\d+\0) REPEATABLE \0G\d+\0)?"
)
_CHANGE = re.compile(
    rf"(?:DELETE FROM|UPDATE) {_TABLE} AS t\b(?: SET .*?)?"
    r"(?: (?:USING|(?<!DISTINCT )FROM) (?P<others>.*?))? WHERE (?P<where>.*?)(?= RETURNING |$)",
    re.DOTALL,
)
_LOCKING = r" FOR (?:NO KEY |KEY )?(?:UPDATE|SHARE)\b"
_LOCK = re.compile(
    rf"FROM {_TABLE} AS t(?:, (?P<others>.*?))? WHERE (?P<where>.*?)"
    rf"(?=(?: ORDER BY .*| LIMIT .*)?{_LOCKING})",
    re.DOTALL,
)
# The CTEs before a statement's last part.
_HEAD = re.compile(
    r"(?:WITH(?: RECURSIVE)?(?:,?\s+\w+ AS (?:(?:NOT )?MATERIALIZED )?\0G\d+\0)+\s+)?"
)
_FETCH = re.compile(r"\bt\.ctid = ANY \0G(\d+)\0")
_NEEDS_A_TABLE = re.compile(r"\b(?:ctid|xmin|xmax|TABLESAMPLE)\b")


def for_chunks(statement: str, hypertables: Sequence[HypertableFacts]) -> str:
    return _Rewriting(statement, sources_by_name(hypertables)).text()


class _Rewriting:
    def __init__(self, statement: str, sources: Mapping[str, Source]) -> None:
        self._statement, self._sources = statement, sources
        self._parts: list[str] = []
        # Queries for the chunks in which a scan has passed over a row that it would have taken.
        self._passed_over: list[str] = []
        # Without system columns, TimescaleDB's own way of reading is faster.
        self._replaces_reads = bool(_NEEDS_A_TABLE.search(statement))
        self._is_locking = False
        self._asks_who_wrote = "->> 'horizon'" in statement

    def text(self) -> str:
        return "; ".join(map(self._whole, self._outline().split("; ")))

    def _part(self, kind: str, text: str) -> str:
        self._parts.append(text)
        return f"\0{kind}{len(self._parts) - 1}\0"

    def _outline(self) -> str:
        levels, position = [""], 0
        for token in _TOKEN.finditer(self._statement):
            levels[-1] += self._statement[position : token.start()]
            position = token.end()
            if token.lastgroup == "open":
                levels.append("")
            elif token.lastgroup == "close":
                inner = levels.pop()
                levels[-1] += self._part("G", inner)
            else:
                levels[-1] += self._part("T" if token[0] in self._sources else "Q", token[0])
        (top,) = levels
        return top + self._statement[position:]

    def _whole(self, outline: str) -> str:
        self._passed_over = []
        head = _HEAD.match(outline)
        assert head
        ctes, last = self._query(head[0], None), self._query(outline[head.end() :], None)
        # A change that is a whole statement has no children, so the rows that it passes over
        # simply stay. Whoever runs one has looked for them first.
        if not (self._passed_over and last.startswith("SELECT")):
            return ctes + last
        found = f"ARRAY({' UNION '.join(dict.fromkeys(self._passed_over))})"
        check = f"(SELECT retention._abort_at_compressed_rows({found}))"
        # OFFSET makes this check come before the statement's own, which would blame a race.
        return f"{ctes}SELECT * FROM (SELECT * FROM ({last}) AS s OFFSET 0) AS s WHERE {check}"

    def _query(self, outline: str, outer: Source | None) -> str:
        """`outer` is where an enclosing query's row `t` comes from, if that was replaced."""
        pieces = re.split(r"(\sUNION(?: ALL)?\s)", outline)
        return "".join(self._select(piece, outer) for piece in pieces)

    def _select(self, outline: str, outer: Source | None) -> str:
        was_locking = self._is_locking
        self._is_locking |= bool(re.search(_LOCKING, outline))
        text = self._scans(outline, outer)
        self._is_locking = was_locking
        return text

    def _scans(self, outline: str, outer: Source | None) -> str:
        if taking := _CHANGE.search(outline) or _LOCK.search(outline):
            return self._taking(outline, taking)
        source = None if re.search(r" AS t\b", outline) else outer
        for scan in _SCAN.finditer(outline):
            if scan["alias"] == "t" and self._replaces_reads:
                source = self._source(scan)
        return self._filled(outline, source)

    def _source(self, match: re.Match[str]) -> Source:
        return self._sources[self._parts[int(match["table"])]]

    def _taking(self, outline: str, taking: re.Match[str]) -> str:
        """A scan that locks or changes its rows."""
        source, where = self._source(taking), taking["where"]
        if (skipped := source.unwritable).chunks:
            others = f", {self._filled(taking['others'], None)}" if taking["others"] else ""
            self._passed_over.append(
                f"SELECT DISTINCT t.tableoid FROM {skipped.rows()} AS t{others}"
                f" WHERE {self._filled(where, skipped)}"
            )
        before = outline[: taking.start("where")].replace(
            f"\0T{taking['table']}", f"\0Q{taking['table']}"
        )
        kept = f"{self._part('Q', source.is_writable)} AND {self._part('G', where)}"
        return self._filled(before + kept + outline[taking.end("where") :], None)

    def _filled(self, outline: str, source: Source | None) -> str:
        """The text of an outline whose row `t` is from `source`, or from a real table."""
        if self._replaces_reads:
            outline = _SCAN.sub(self._scan, outline)
        if source:
            outline = re.sub(r"\bt\.ctid(?= (?:>=|<) )", f"t.{PLACE}", outline)
            if len(source.chunks) > 1:
                outline = _FETCH.sub(self._in_their_chunks, outline)
            fields = source.fields("t")
            whole_row = f"ROW({fields})::{source.hypertable['name']}"
            if outline == "t.*":
                return whole_row
            if "t.*" in outline:
                outline = outline.replace("t.*", self._part("Q", fields))

        def text_of(part: re.Match[str]) -> str:
            text = self._parts[int(part[2])]
            if part[1] != "G":
                return text
            text = self._query(text, source)
            is_test = self._is_locking and outline.endswith("EXISTS ", 0, part.start())
            if is_test and any(name in text for name in self._sources):
                # TimescaleDB refuses compressed rows in a join that locks any of its tables.
                return f"(SELECT FROM ({text}) AS s OFFSET 0)"
            return f"({text})"

        return _PART.sub(text_of, outline)

    def _in_their_chunks(self, fetch: re.Match[str]) -> str:
        """A stand-in is slow to compute, so look for given rows only in their own chunks."""
        array = re.fullmatch(r"ARRAY\0G(\d+)\0", self._parts[int(fetch[1])])
        if not array or not (rows := self._parts[int(array[1])]).startswith("SELECT s.ctid FROM"):
            return fetch[0]
        chunks = self._part("G", "ARRAY" + self._part("G", rows.replace("ctid", "tableoid", 1)))
        both = self._query(f"t.tableoid = ANY {chunks} AND {fetch[0]}", None)
        return self._part("Q", f"({both})")

    def _scan(self, scan: re.Match[str]) -> str:
        percent = scan["percent"] and self._filled(scan["percent"], None)
        rows = self._source(scan).rows(percent, as_written=self._asks_who_wrote)
        return f"{self._part('Q', rows)} AS {scan['alias']}"
