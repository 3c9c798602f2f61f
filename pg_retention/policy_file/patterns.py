"""A pattern: an entry such as `target = "tenant_*.jobs"`, which stands for one in each tenant."""

import re
from dataclasses import dataclass
from typing import Any

from pg_retention.errors import Failure
from pg_retention.policy_file.sections import Section
from pg_retention.server import Row

PLACEHOLDER = "{schema}"
# The values of these keys are names. Any other that has the placeholder is SQL.
_NAME_KEYS = ("name", "kind", "keep_as_long_as", "foreign_key", "archive")
_PART = r'(?:"(?:[^"]|"")*+"|[^".\s])++'
_QUALIFIED = re.compile(rf"\s*({_PART})\.({_PART})\s*")
_QUOTED = r'"(?:[^"]|"")*+"'
# Whatever SQL surrounds it, a name of these characters cannot end a string or begin a comment.
_HARMLESS_IN_SQL = re.compile(r"(?:[\w .@:]|-(?!-))+")


@dataclass(frozen=True)
class Pattern:
    # As the file has it, such as tenant_*.
    written: str
    schemas_like: str
    # The tables that a tenant must have.
    tables: list[str]
    # The keys that name a table which all tenants share.
    shared_keys: list[str]


def pattern_of(section: Section, keys: Row) -> Pattern | None:
    """Return the entry's pattern, or None if it is an ordinary one."""
    about = section.about(keys)
    schemas, tables = set(), []
    for text in (keys[key] for key in section.tables):
        if not _varies(text):
            continue
        parts = _QUALIFIED.fullmatch(text)
        if not parts or _varies(parts[2]) or PLACEHOLDER in parts[1] != PLACEHOLDER:
            raise Failure(
                f'{about}: "{text}" is no pattern for schemas',
                hint='Write one such as "tenant_*.jobs". The name of the table has no *.',
            )
        schemas.add(parts[1])
        tables.append("".join(piece for piece, _ in _pieces(parts[2])))
    schemas.discard(PLACEHOLDER)
    if len(schemas) > 1:
        raise Failure(
            f"{about} has two patterns", hint='Write the second table as "{schema}.NAME".'
        )
    if not schemas:
        if tables or any(PLACEHOLDER in str(keys.get(key)) for key in _NAME_KEYS):
            raise Failure(f"{about} has {PLACEHOLDER}, but no table with a * in its schema")
        return None
    if section.shape == "named" and PLACEHOLDER not in keys["name"]:
        header = section.header(f'"{PLACEHOLDER}_{keys["name"]}"')
        raise Failure(f"{about} needs a name for each tenant", hint=f"Begin it with {header}.")
    (written,) = schemas
    like = "".join(
        re.sub(r"[\\%_]", r"\\\g<0>", piece).replace("*", "*" if is_quoted else "%")
        for piece, is_quoted in _pieces(written)
    )
    return Pattern(
        written, like, sorted(set(tables)), [k for k in section.tables if not _varies(keys[k])]
    )


def _varies(table: str) -> bool:
    unquoted = re.sub(_QUOTED, "", table)
    return "*" in unquoted or PLACEHOLDER in unquoted


def _pieces(name: str) -> list[tuple[str, bool]]:
    """Split a name into its quoted and unquoted pieces, each as PostgreSQL reads it."""
    return [
        (piece[1:-1].replace('""', '"'), True)
        if piece.startswith('"')
        else (re.sub("[A-Z]", lambda letter: letter[0].lower(), piece), False)
        for piece in re.findall(rf'{_QUOTED}|[^"]+', name)
    ]


def template(section: Section, keys: Row) -> Row:
    """Return the keys that identify the entry, or that differ from tenant to tenant."""
    return {
        key: value
        for key, value in keys.items()
        if key in section.tables + section.identity or PLACEHOLDER in str(value)
    }


def filled(section: Section, keys: Row, schema: str) -> Row:
    """Return one tenant's entry."""

    def fill(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [fill(key, item) for item in value]
        if isinstance(value, dict):
            return {column: fill(key, item) for column, item in value.items()}
        if key in section.tables:
            parts = _QUALIFIED.fullmatch(value)
            is_plain = re.fullmatch("[a-z_][a-z0-9_]*", schema)
            name = schema if is_plain else _quoted(schema)
            return f"{name}.{parts[2]}" if parts and _varies(value) else value
        if not isinstance(value, str) or PLACEHOLDER not in value:
            return value
        if key in _NAME_KEYS:
            return value.replace(PLACEHOLDER, schema)
        return _sql_for(value, schema, f'"{key}" of {section.about(keys)}')

    return {key: fill(key, value) for key, value in keys.items()}


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_for(sql: str, schema: str, where: str) -> str:
    if not _HARMLESS_IN_SQL.fullmatch(schema):
        raise Failure(
            f"the name of schema {_quoted(schema)} cannot be put into {where}",
            hint="Rename the schema, or narrow the pattern and give it a section of its own.",
        )
    sql = sql.replace(f"'{PLACEHOLDER}'", f"'{schema}'")
    sql = sql.replace(f"{PLACEHOLDER}.", f"{_quoted(schema)}.")
    if PLACEHOLDER in sql:
        raise Failure(
            f"{where} has {PLACEHOLDER} in a place where it has no meaning",
            hint="In SQL, write {schema}.NAME for a table or function, or '{schema}' for the text.",
        )
    return sql
