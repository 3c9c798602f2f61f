"""The planner: pure functions from policies and catalog facts to statements and findings."""

from __future__ import annotations

import importlib
import json

from .errors import Refusal


def dispatch(entry: str, arguments: str) -> str:
    """Call `module.function` with a JSON object of keyword arguments, and answer in JSON."""
    module, _, function = entry.rpartition(".")
    call = getattr(importlib.import_module(f".{module}", __name__), function)
    try:
        return json.dumps({"result": call(**json.loads(arguments))}, ensure_ascii=False)
    except Refusal as refusal:
        return json.dumps({"refusal": refusal.as_json()}, ensure_ascii=False)
