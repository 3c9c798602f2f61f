"""From declarations to a file's text."""

import json
import re

from pg_retention.policy_file.sections import IN_FILE, Declarations, Section
from pg_retention.server import Row


def as_toml(declared: Declarations) -> str:
    return "\n".join(
        _entry(section, keys) for key, section in IN_FILE.items() for keys in declared.get(key, ())
    )


def _entry(section: Section, keys: Row) -> str:
    keys = dict(keys)
    header = section.header(_key(keys.pop("name")) if section.shape == "named" else "")
    return "\n".join([header, *_pairs(keys), ""])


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
