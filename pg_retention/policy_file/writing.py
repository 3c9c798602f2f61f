"""From declarations to a file's text."""

import json
import re

from pg_retention.policy_file.declarations import Declarations
from pg_retention.server import Row


def as_toml(declarations: Declarations) -> str:
    sections = [
        *([("[settings]", declarations.settings)] if declarations.settings else []),
        *(("[[subject]]", subject) for subject in declarations.subjects),
        *(("[[link]]", link) for link in declarations.links),
        *((f"[policy.{_key(name)}]", keys) for name, keys in declarations.policies.items()),
    ]
    return "\n".join("\n".join([header, *_pairs(keys), ""]) for header, keys in sections)


def _pairs(keys: Row) -> list[str]:
    return [f"{_key(key)} = {literal(value)}" for key, value in keys.items()]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else literal(name)


def literal(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    # JSON spells strings, numbers and booleans as TOML does, but leaves some controls unescaped.
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text)
