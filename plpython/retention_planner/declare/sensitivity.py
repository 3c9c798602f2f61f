"""Which session settings an expression depends on, read from PostgreSQL's parse tree of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypedDict

from ..model.expression import Expression, conjuncts, from_view
from ..model.facts import StoredExpression
from ..model.session_settings import FIXED, is_utc, may_have_been_misread


class FunctionFact(TypedDict):
    name: str
    is_immutable: bool
    # Of a function that is not built in, with that of the functions that it names; else None.
    source: str | None


class ParsedView(TypedDict):
    """What retention._parsed_view() returns. Functions and types are listed by OID."""

    definition: str
    tree: str
    # The trees of the views that it reads.
    other_trees: list[str]
    functions: dict[str, FunctionFact]
    # Each type's name under any domain, array or range.
    types: dict[str, str]
    type: str
    operators: str
    tables: list[str]
    columns: dict[str, str]
    calls: bool
    is_volatile: bool


class _Node(NamedTuple):
    name: str
    fields: dict[str, str]
    # Each with the field that holds it.
    children: list[tuple[str, _Node]]

    def within(self, *fields: str) -> list[_Node]:
        return [child for field, child in self.children if field in fields]

    def walk(self) -> Iterator[_Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending.extend(child for _, child in node.children)


_TOKEN = r"[{}()]|(?:\\.|[^\s{}()\\])+"
# The field in which a node gives the type of its value.
_RESULT_TYPE = re.compile(
    "(var|const|funcresult|opresult|result|case|coalesce|minmax|agg|win|refres|param|array_)?"
    "type([iI]d)?"
)
_ZONE = ("TimeZone",)
_DATES = ("DateStyle",)
_INSTANTS = (*_ZONE, *_DATES, "timezone_abbreviations")
# The settings that decide how a type is read from text, and printed.
_AS_TEXT = {
    "timestamptz": _INSTANTS,
    "timetz": _ZONE,
    "timestamp": _DATES,
    "date": _DATES,
    "interval": ("IntervalStyle",),
    "float4": ("extra_float_digits",),
    "float8": ("extra_float_digits",),
    "bytea": ("bytea_output",),
    "money": ("lc_monetary",),
}
# Built-in functions that read or print values of any type, or of the types of a row's fields.
_CONVERTS = r"concat|format|quote_|array_to_string|anytextcat|textanycat|.*json|.*xml"
# By the start of a built-in function's name, or by a word in the source of any other.
_BY_NAME = {
    r"to_number": ("lc_numeric", "lc_monetary"),
    r"\w*to_tsvector|\w*to_tsquery|ts_headline|ts_match_t": ("default_text_search_config",),
    r"jsonb_path_\w*_tz|age\b": _ZONE,
    r"money|cash_": ("lc_monetary",),
}
# Only this prefix in a format makes the names of months and days follow lc_time.
_TRANSLATED = r"'[^']*TM(?:mon|day|dy)"
# Words in a function's source that suggest that it works with times.
_TIME_WORDS = r"(?i)date\b|date_|time|interval|now\s*\(|to_char|extract|\bage\s*\(|execute"
# CURRENT_TIMESTAMP without and with a precision, which is the same instant in every zone.
_SAME_EVERYWHERE = ("3", "4")


def _parse(tree: str) -> _Node:
    stack, field = [_Node("", {}, [])], [""]
    tokens = iter(re.findall(_TOKEN, tree))
    for token in tokens:
        if token == "{":
            stack[-1].children.append((field[-1], node := _Node(next(tokens), {}, [])))
            stack.append(node)
            field.append("")
        elif token == "}":
            del stack[-1], field[-1]
        elif token.startswith(":"):
            field[-1] = token[1:]
        else:
            stack[-1].fields.setdefault(field[-1], token)
    return stack[0]


class _Reader:
    def __init__(self, view: ParsedView) -> None:
        self._view = view

    def _type(self, node: _Node) -> str | None:
        oid = next((v for name, v in node.fields.items() if _RESULT_TYPE.fullmatch(name)), "")
        return self._view["types"].get(oid)

    def _types(self, nodes: list[_Node]) -> set[str | None]:
        """A node that does not give its own type, such as a subquery, may have any below it."""
        return {
            self._type(inner)
            for node in nodes
            for inner in ([node] if self._type(node) else node.walk())
        }

    def as_text(self, nodes: list[_Node]) -> set[str]:
        types = self._types(nodes)
        kinds = _AS_TEXT.keys() if "record" in types else types
        return {name for kind in kinds for name in _AS_TEXT.get(kind or "", ())}

    def settings_of(self, top: _Node) -> set[str]:
        """The settings that can change its value while it runs."""
        return {name for node in top.walk() for name in self._of_node(node)}

    def _of_node(self, node: _Node) -> Iterator[str]:
        operands = node.within("arg", "args")
        if node.name in ("COERCEVIAIO", "JSONEXPR", "JSONCONSTRUCTOREXPR", "XMLEXPR"):
            inside = operands if node.name == "COERCEVIAIO" else list(node.walk())
            yield from self.as_text([node, *inside])
        elif node.name == "SQLVALUEFUNCTION":
            if self._type(node) != "name" and node.fields["op"] not in _SAME_EVERYWHERE:
                yield from _ZONE
        elif node.name == "ROWCOMPAREEXPR":
            types = self._types(node.within("largs", "rargs"))
            yield from _ZONE if "timestamptz" in types else ()
        for field in ("funcid", "opfuncid", "aggfnoid"):
            if function := self._view["functions"].get(node.fields.get(field, "")):
                yield from self._of_call(function, node, operands)

    def _of_call(self, function: FunctionFact, node: _Node, operands: list[_Node]) -> Iterator[str]:
        name, types = function["name"], self._types([node, *operands])
        if (source := function["source"]) is not None:
            # IMMUTABLE proves nothing here: it is how people get an index on a cast from text.
            if re.search(_TIME_WORDS, source) or "timestamptz" in types:
                yield from (*_INSTANTS, "IntervalStyle")
            for names, settings in {**_BY_NAME, _TRANSLATED: ("lc_time",)}.items():
                yield from settings if re.search(rf"(?i)(?<!\w)(?:{names})", source) else ()
        elif re.match(_CONVERTS, name):
            if node.name == "AGGREF" or not function["is_immutable"]:
                yield from self.as_text([node, *operands])
        elif not function["is_immutable"]:
            # AT TIME ZONE names its own zone, and now() takes no argument.
            if operands and name != "timezone" and types & {"timestamptz", "timetz"}:
                yield from _ZONE
            if name == "to_char" and types.isdisjoint(("timestamptz", "timestamp", "interval")):
                name = "to_number"
            if name.startswith("to_") and re.search(f"(?i){_TRANSLATED}", self._view["definition"]):
                yield "lc_time"
            yield from (s for names, its in _BY_NAME.items() if re.match(names, name) for s in its)


def _relevant(names: set[str], settings: Mapping[str, str]) -> dict[str, str]:
    chosen = {name: settings[name] for name in sorted(names) if name in settings}
    if is_utc(chosen.get("TimeZone")):
        chosen["TimeZone"] = "UTC"
    return chosen


def stored_expression(view: ParsedView, settings: Mapping[str, str]) -> StoredExpression:
    """The stored form of the expression in a view that was parsed under `settings`."""
    stored = from_view(view["definition"], view["columns"], view["tables"])
    stored["type"] = view["type"]
    if stored["column"]:
        return stored
    stored.update(
        {"operators": view["operators"], "calls": view["calls"], "is_volatile": view["is_volatile"]}
    )
    reader = _Reader(view)
    (query,) = _parse(view["tree"]).within("")
    (top,) = query.within("targetList")[0].within("expr")
    elsewhere = {name for tree in view["other_trees"] for name in reader.settings_of(_parse(tree))}
    running = reader.settings_of(top) | elsewhere
    literals = reader.as_text([node for node in top.walk() if node.name == "CONST"])
    is_suspect = may_have_been_misread(
        stored["sql"], view["type"], view["columns"], view["calls"], None
    )
    if running or is_suspect or literals & {*_ZONE, *_DATES}:
        stored["declared_under"] = _relevant(running | literals, settings)
    switches = {n: v for n, v in _relevant(running, settings).items() if v != FIXED.get(n)}
    if switches:
        stored["switches"] = switches
        parts = conjuncts(stored["sql"])
        if top.fields.get("boolop") == "and" and len(parts) == len(top.children) and not elsewhere:
            stored["unaffected"] = [
                sql for sql, (_, part) in zip(parts, top.children) if not reader.settings_of(part)
            ]
    return stored


def earlier_settings(stored: StoredExpression, zone: str | None) -> dict[str, str]:
    """The settings under which the same text means again what it has meant so far.

    `zone` is the time_zone of the new declaration, which always applies.
    """
    settings = stored.get("declared_under")
    if settings is None:
        # With none stored it ran under the fixed ones, unless it has been stopped for that.
        settings = {} if Expression.of(stored).lacks_settings(zone) else FIXED
    return {**settings, "TimeZone": zone} if zone else settings
