"""SQL expressions that users declare: checked once, then stored as PostgreSQL prints them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ..base.errors import SYNTAX_ERROR, TOO_LARGE, WRONG_STATE, Refusal
from ..base.sql import all_of, identifier
from .facts import StoredExpression
from .session_settings import may_have_been_misread, under

MAX_LENGTH = 20_000

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f])"
# What joins a string to another on a later line.
_GAP = r"[ \t\f\v]*(?:--[^\n\r]*)?[\n\r](?:[ \t\n\r\f\v]|--[^\n\r]*[\n\r])*"
# Follows PostgreSQL's own scanner, which never backs up to an earlier end of a string.
_TOKEN = rf"""(?xs)(?P<space>[ \t\n\r\f\v]+|--[^\n\r]*)
    |(?P<string>(?:[eE]'(?:[^'\\]|\\.|''|'{_GAP}')*|'(?:[^']|''|'{_GAP}')*)'(?!'|{_GAP}'))
    |(?P<unclosed>[eE]')
    |(?P<quoted>"(?:[^"]|"")*")
    |(?P<dollar>\$(?:{_LETTER}(?:{_LETTER}|[0-9])*)?\$)
    |(?P<word>{_LETTER}(?:{_LETTER}|[0-9$])*)
    |(?P<comment>/\*)
    |(?P<other>.)"""
_RESULT = "pg_retention_value"


class Expression(NamedTuple):
    """A column or an expression over the row `t`, or for a link over `p` and `c`."""

    sql: str
    type: str
    # The schema of the type's comparison operators.
    operators: str = "pg_catalog"
    column: str | None = None
    # The row's columns that it reads, with the types that they had when it was declared.
    columns: Mapping[str, str] = MappingProxyType({})
    # Tables that its subqueries read.
    reads: Sequence[str] = ()
    # Whether they join those tables by keys and links, so that on Citus one shard of each will do.
    reads_beside: bool = False
    # Whether it uses a function, an operator or a view that is not built in.
    calls: bool = False
    # Whether a function in it, built in or not, is VOLATILE.
    is_volatile: bool = False
    # Whether `sql` switches the session's settings, which takes some microseconds for each row.
    switches: bool = False
    # Whether it is known under which settings it was declared.
    has_settings: bool = False
    # A function or view that has changed since, or something in it that 0.1.0 may have misread.
    replaced: str | None = None
    misread: str | None = None
    # The words in the bodies of a subject's functions, if those read tables.
    function_words: frozenset[str] = frozenset()

    @property
    def may_vary(self) -> bool:
        """Whether two statements of one batch could get different values for one row."""
        return self.is_volatile or self.calls or bool(self.reads)

    @property
    def is_costly(self) -> bool:
        """Whether it should be computed only once for a row. No index serves such a one."""
        return self.switches or bool(self.reads)

    @classmethod
    def of(cls, stored: StoredExpression) -> Expression:
        switches = stored.get("switches", {})
        return cls(
            # The unaffected parts stand outside as well, where an index or a join can use them.
            sql=all_of(
                *stored.get("unaffected", ()), under(switches, stored["sql"], stored["type"])
            ),
            type=stored["type"],
            operators=stored.get("operators", "pg_catalog"),
            column=stored.get("column"),
            columns=stored.get("columns", {}),
            reads=stored.get("reads", ()),
            reads_beside=stored.get("reads_beside", False),
            calls=stored.get("calls", False),
            is_volatile=stored.get("is_volatile", False),
            switches=bool(switches),
            has_settings="declared_under" in stored,
            replaced=stored.get("replaced"),
            misread=stored.get("misread"),
            function_words=frozenset(stored.get("function_words", ())),
        )

    def lacks_settings(self, zone: str | None = None) -> bool:
        """Whether it depends on settings that were not stored with it, as 0.1.0 stored none."""
        return not (self.column or self.has_settings) and may_have_been_misread(
            self.sql, self.type, self.columns, self.calls, zone
        )

    def check_meaning(self, owner: str, zone: str | None = None) -> None:
        if self.replaced:
            raise Refusal(
                f"the {owner} must be declared again: {self.replaced} was replaced or dropped",
                detail="The new definition could remove rows that the old one kept.",
                hint=f"Declare the {owner} again with an approval, or restore the old definition.",
                sqlstate=WRONG_STATE,
            )
        if self.misread or self.lacks_settings(zone):
            raise Refusal(
                f"the {owner} converts a time, and must be declared again",
                detail=f"Version 0.1.0 did not store the DateStyle and TimeZone for"
                f" {self.misread or self.sql}.",
                hint=f"Declare the {owner} again, from a session in which the expression gives"
                " the right times.",
                sqlstate=WRONG_STATE,
            )


def tokens_of(text: str) -> Iterator[tuple[str, str]]:
    # Compiled here, since most calls have no expression to read.
    token, position = re.compile(_TOKEN), 0
    while match := token.match(text, position):
        kind, end = str(match.lastgroup), match.end()
        if kind == "dollar":
            closing = text.find(match.group(), end)
            kind, end = ("other", end) if closing < 0 else ("string", closing + len(match.group()))
        elif kind == "comment":
            depth = 1
            for mark in re.compile(r"/\*|\*/").finditer(text, end):
                depth += 1 if mark.group() == "/*" else -1
                if not depth:
                    kind, end = "space", mark.end()
                    break
        yield kind, text[position:end]
        position = end


def checked_expression(text: str, argument: str) -> str:
    """Return `text` without its comments, if it cannot reach outside a pair of parentheses."""
    if len(text) > MAX_LENGTH:
        raise Refusal(
            f"{argument} is longer than {MAX_LENGTH} characters",
            hint="Move the logic into a function.",
            sqlstate=TOO_LARGE,
        )

    def refusal(detail: str) -> Refusal:
        return Refusal(
            f"{argument} is not a single expression",
            detail=detail,
            hint="Write one column or one expression, as in a WHERE clause.",
            sqlstate=SYNTAX_ERROR,
        )

    kept, depth = [], 0
    for kind, token in tokens_of(text):
        if kind in ("comment", "unclosed") or (kind == "other" and token[0] in "'\"$"):
            raise refusal(f"It has an unclosed or stray {token}.")
        if kind == "other":
            depth += {"(": 1, ")": -1}.get(token, 0)
            if token == ";" or depth < 0:
                raise refusal(f'It has a stray "{token}".')
        # With no line breaks between tokens, PostgreSQL cannot join two strings into one.
        kept.append(" " if kind == "space" else token)
    if depth:
        raise refusal('It has an unclosed "(".')
    if not "".join(kept).strip():
        raise refusal("It is empty.")
    return "".join(kept)


def view_for(text: str, argument: str, tables: Mapping[str, str]) -> str:
    """Return a query whose printed definition gives the expression with every name resolved."""
    sources = [f"{table} AS {alias}" for alias, table in tables.items()]
    # Further sources make PostgreSQL qualify each column, and keep subqueries off these aliases.
    sources += [f"(SELECT) AS {alias}" for alias in "tpcs" if alias not in tables]
    return f"SELECT ({checked_expression(text, argument)}) AS {_RESULT} FROM {', '.join(sources)}"


def from_view(definition: str, columns: dict[str, str], tables: list[str]) -> StoredExpression:
    """The expression in the view that `view_for` made. The caller fills in its type."""
    printed = definition[: definition.rindex(f" AS {_RESULT}")].strip().removeprefix("SELECT")
    tokens = [" " if kind == "space" else token for kind, token in tokens_of(printed.strip())]
    if len(tokens) == 3 and tokens[:2] == ["t", "."] and _name(tokens[2]) in columns:
        return {"sql": f"t.{identifier(_name(tokens[2]))}", "type": "", "column": _name(tokens[2])}
    sql = f"({''.join(tokens)})"
    reads = [table for table in tables if re.search(rf"{re.escape(table)}(?!\w)", sql)]
    return {"sql": sql, "type": "", "column": None, "columns": columns, "reads": reads}


def _name(token: str) -> str:
    return token[1:-1].replace('""', '"') if token.startswith('"') else token


def _references(tokens: list[str], alias: str) -> Iterator[int]:
    padded = ["", *tokens, "", "", ""]
    # For each open parenthesis, whether it holds a query: in EXTRACT, FROM comes before a value.
    in_query = [False]
    for index, token in enumerate(tokens):
        if token == "(":
            in_query.append(False)
        elif token == ")":
            in_query.pop()
        elif token == "SELECT":
            in_query[-1] = True
        before, _, dot, _, after = padded[index : index + 5]
        keyword = padded[index - 1]
        is_table = keyword == "JOIN" or (
            keyword == "FROM" and in_query[-1] and padded[index - 3] != "DISTINCT"
        )
        # A schema of the same name is followed by a function, or follows a cast or FROM.
        is_schema = after == "(" or before in (".", ":") or is_table
        if token == alias and dot == "." and not is_schema:
            yield index


def columns_of(sql: str, alias: str) -> tuple[str, ...]:
    tokens = [token for _, token in tokens_of(sql)]
    return tuple(dict.fromkeys(_name(tokens[index + 2]) for index in _references(tokens, alias)))


def conjuncts(sql: str) -> list[str]:
    """The parts that AND joins at the top of a stored condition, or else the whole of it."""
    tokens = [token for _, token in tokens_of(sql)]
    while tokens[0] == "(" and min(_depths(tokens)[:-1]) > 0:
        tokens = tokens[1:-1]
    parts, level = [""], _depths(tokens)
    if any(token in ("SELECT", "WITH", "CASE") and not n for token, n in zip(tokens, level)):
        return [sql]
    for token, depth in zip(tokens, level):
        if token == "AND" and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts] if len(parts) > 1 else [f"({parts[0]})"]


def enclosed(sql: str) -> str:
    """From the parenthesis that `sql` begins with to the one that closes it."""
    tokens = [token for _, token in tokens_of(sql)]
    return "".join(tokens[: _depths(tokens).index(0) + 1])


def _depths(tokens: list[str]) -> list[int]:
    """How many parentheses are open after each token."""
    return list(itertools.accumulate({"(": 1, ")": -1}.get(token, 0) for token in tokens))


def names_in(sql: str) -> set[str]:
    return {_name(token) for kind, token in tokens_of(sql) if kind in ("word", "quoted")}


def with_aliases(sql: str, aliases: Mapping[str, str]) -> str:
    tokens = [token for _, token in tokens_of(sql)]
    renamed = {index: new for old, new in aliases.items() for index in _references(tokens, old)}
    return "".join(renamed.get(index, token) for index, token in enumerate(tokens))


def column_names(text: str) -> list[str] | None:
    """Read `a, "B"` as SQL would; None if it is anything but a list of names."""
    if len(text) > MAX_LENGTH:
        return None
    tokens = [(kind, token) for kind, token in tokens_of(text) if kind != "space"]
    names, commas = tokens[::2], tokens[1::2]
    if len(names) == len(commas) or any(token != "," for _, token in commas):
        return None
    if any(kind not in ("word", "quoted") for kind, _ in names):
        return None
    # PostgreSQL folds only ASCII letters, and so does bytes.lower().
    return [_name(t) if kind == "quoted" else t.encode().lower().decode() for kind, t in names]
