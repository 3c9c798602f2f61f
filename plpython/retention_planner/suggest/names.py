"""Names as words, so that `OrderLines`, `order_line` and `order-lines` compare equal."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, cached_property

_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_IRREGULAR = {"people": "person", "children": "child", "indices": "index"}


@cache
def words(name: str) -> str:
    """The name's words in lower case, joined by underscores."""
    return "_".join(re.findall(r"[^\W_]+", _BOUNDARY.sub("_", name).lower()))


@cache
def noun(name: str) -> str:
    """The name's words, each in the singular."""
    return "_".join(map(_singular, words(name).split("_")))


def _singular(word: str) -> str:
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if len(word) < 4 or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith(("sses", "shes", "tches", "nches", "xes", "tuses", "iases")):
        return word[:-2]
    return word.removesuffix("s")


def endings(phrase: str) -> list[str]:
    """Each run of last words, longest first: `a_b_c`, `b_c`, `c`."""
    parts = phrase.split("_")
    return ["_".join(parts[start:]) for start in range(len(parts))]


class Search:
    """A pattern that is compiled when first used, since most calls use few of them."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern

    @cached_property
    def search(self) -> Callable[[str], re.Match[str] | None]:
        return re.compile(self._pattern).search


def having(pattern: str) -> Search:
    """A search for one of these alternatives as whole words."""
    return Search(rf"(?:^|_)(?:{pattern})(?:_|$)")


def listing(names: list[str], most: int = 8) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
