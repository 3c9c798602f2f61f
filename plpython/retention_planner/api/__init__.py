"""All that SQL may ask of the planner.

An entry is called `group.name`. Each group is a module here that lists its entries in `__all__`,
so a connection loads only the part of the planner that it uses. Arguments and results cross as
JSON, in the shapes that each entry's annotations give.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache

from ..base.errors import UNDEFINED_OBJECT, Refusal


@cache
def entry_named(entry: str) -> Callable[..., object]:
    group, _, name = entry.partition(".")
    try:
        module = __import__(group, globals(), level=1) if group.isalpha() else None
    except ModuleNotFoundError as missing:
        if missing.name != f"{__name__}.{group}":
            raise
        module = None
    if module is None or name not in module.__all__:
        raise Refusal(f'the planner has no entry "{entry}"', sqlstate=UNDEFINED_OBJECT)
    function: Callable[..., object] = getattr(module, name)
    return function


def dispatch(entry: str, arguments: str) -> str:
    """Call an entry with a JSON object of keyword arguments. One half of the reply is null."""
    result, refusal = None, None
    try:
        result = entry_named(entry)(**json.loads(arguments))
    except Refusal as refused:
        refusal = refused.as_json()
    return json.dumps({"result": result, "refusal": refusal}, ensure_ascii=False)
