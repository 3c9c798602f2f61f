"""From a file's text to declarations. The server judges the values; this checks keys and shapes."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pg_retention.errors import Failure, suggestion
from pg_retention.policy_file.sections import (
    ARCHIVE,
    IN_FILE,
    POLICY,
    POLICY_TYPES,
    Declarations,
    Section,
)
from pg_retention.policy_file.stored import Signature
from pg_retention.server import Row
from pg_retention.text_file import read_text

# Room for some thousands of policies.
MAX_FILE_BYTES = 1024 * 1024
# No key of ours has more than four. tomllib's time grows with the square of their number.
MAX_KEY_PARTS = 16
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{{MAX_KEY_PARTS}}}", re.M)
# A policy's keys that are no arguments of its function, with their SQL types.
_POLICY_KEYS = {"type": "text", "env": "text", ARCHIVE.key: "jsonb"}


def load(path: str) -> Row:
    text = read_text(path, MAX_FILE_BYTES)
    if long_key := _LONG_KEY.search(text):
        number = text.count("\n", 0, long_key.start()) + 1
        raise Failure(
            f'the key at line {number} of "{path}" has more than {MAX_KEY_PARTS} dotted parts'
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        detail = f"{error}."
        if place := re.search(r"at line (\d+)", detail):
            # Escaped, so that a no-break space or a curly quote can be seen for what it is.
            line = text.split("\n")[int(place[1]) - 1][:200]
            detail += "\n" + line.encode("ascii", "namereplace").decode()
        raise Failure(f'"{path}" is not valid TOML', detail=detail) from None


def declarations(document: Row, known: Mapping[str, Signature]) -> Declarations:
    _check_keys(document, IN_FILE, "the file")
    return {key: _entries(IN_FILE[key], value, known) for key, value in document.items()}


def _entries(section: Section, value: object, known: Mapping[str, Signature]) -> list[Row]:
    def table(keys: object, what: str = section.key) -> Row:
        if not isinstance(keys, dict):
            hint = f"Begin it with the line {section.header()}."
            raise Failure(f"{what} is not a table of keys", hint=hint)
        return keys

    if section.shape == "named":
        return [
            _named(section, name, table(keys, f"{section.key}.{name}"), known)
            for name, keys in table(value).items()
        ]
    signature, header = known[section.setter], section.header()
    if section.shape == "single":
        return [_arguments(table(value), signature, header)]
    if not isinstance(value, list):
        raise Failure(f"{section.key} is not a list", hint=f"Begin each with the line {header}.")
    return [
        _arguments(table(keys), signature, f"{header} number {number}")
        for number, keys in enumerate(value, start=1)
    ]


def _named(section: Section, name: str, keys: Row, known: Mapping[str, Signature]) -> Row:
    where, own = section.header(name), dict[str, str]()
    archive: Row = {}
    if section is POLICY:
        if ARCHIVE.key in keys:
            archive[ARCHIVE.key] = _archive(keys[ARCHIVE.key], known, f"the archive of {where}")
        keys, own = keys | {"type": _policy_type(keys, known, where)}, _POLICY_KEYS
        keys.pop(ARCHIVE.key, None)
    in_file = _without("name", known[section.setter_of(keys)], own)
    # As the server stores it.
    return {"name": name.strip()} | _arguments(keys, in_file, where) | archive


def _without(implied: str, signature: Signature, own: dict[str, str]) -> Signature:
    """Return the keys of a table whose place in the file gives one of the arguments."""
    return replace(
        signature,
        types={key: kind for key, kind in signature.types.items() if key != implied} | own,
        required=[key for key in signature.required if key != implied],
    )


def _archive(value: object, known: Mapping[str, Signature], where: str) -> Row | bool:
    if isinstance(value, bool):
        return value and {}
    if not isinstance(value, dict):
        raise Failure(
            f"{where} must be true, false or a table",
            hint='Write archive = { schema = "archive", keep = "7 years" }.',
        )
    return _arguments(value, _without("policy", known[ARCHIVE.setter], {}), where)


def _policy_type(keys: Row, known: Mapping[str, Signature], where: str) -> str:
    keys_of = {
        kind: known[POLICY.setter_of({"type": kind})].types.keys() - {"name"}
        for kind in POLICY_TYPES
    }
    _check_keys(keys, set(_POLICY_KEYS).union(*keys_of.values()), where)
    if "type" not in keys:
        raise Failure(f'{where} lacks the key "type"', hint=suggestion("", POLICY_TYPES))
    kind = str(keys["type"]).strip().lower()
    if kind not in POLICY_TYPES:
        raise Failure(f'{where} has the unknown type "{kind}"', hint=suggestion(kind, POLICY_TYPES))
    for key in keys.keys() - keys_of[kind] - _POLICY_KEYS.keys():
        others = " and ".join(other for other in POLICY_TYPES if key in keys_of[other])
        raise Failure(f'{where} is a {kind} policy, and "{key}" is for {others} policies')
    return kind


def _check_keys(given: Iterable[str], known: Iterable[str], where: str) -> None:
    for key in given:
        if key not in known:
            raise Failure(f'{where} has the unknown key "{key}"', hint=suggestion(key, known))


def _arguments(keys: Row, signature: Signature, where: str) -> Row:
    _check_keys(keys, signature.types, where)
    for key in signature.required:
        if key not in keys:
            raise Failure(f'{where} lacks the key "{key}"')
    return {
        key: _argument(value, signature.types[key], f'"{key}" in {where}')
        for key, value in keys.items()
    }


def _argument(value: Any, sql_type: str, where: str) -> object:
    """Scalars go as text, so that `keep = 90` gets the server's own advice about units."""
    if sql_type == "jsonb":
        wanted, fits = "a table", isinstance(value, dict) and _all_text(value.values())
        wanted += " of SQL expressions in quotes"
    elif sql_type.endswith("[]"):
        value = [value] if isinstance(value, str) else value
        wanted, fits = "a list of strings", isinstance(value, list) and _all_text(value)
    elif sql_type == "boolean":
        wanted, fits = "true or false", isinstance(value, bool | str)
    else:
        wanted, fits = "a string or a number", type(value) in (str, int, float)
        value = str(value)
    if not fits:
        raise Failure(f"{where} must be {wanted}")
    return value


def _all_text(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) for value in values)
