"""The statements that make one partition look as if the parent's owner had made it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..base.errors import NOT_SUPPORTED, Refusal
from ..base.sql import identifier, literal
from .facts import Parent, RowPolicy, Sibling
from .names import claim_name

# ATTACH adds the indexes, foreign keys and row triggers, after any rows have been moved in.
INCLUDING = " ".join(
    f"INCLUDING {what}"
    for what in ("DEFAULTS", "CONSTRAINTS", "GENERATED", "STORAGE", "COMPRESSION")
)
_REPLICA_IDENTITY = {"f": "FULL", "n": "NOTHING"}


class NewTable(NamedTuple):
    """A partition to be, or one of its own partitions. `model` is the table it takes after."""

    name: str
    model: Sibling
    partition_of: str | None


def check_repeatable(model: Sibling) -> None:
    if (model["partition_by"] or "").startswith("RANGE"):
        raise Refusal(
            f"partition {model['name']} is itself partitioned by range",
            detail="Only hash and list partitions can be repeated in each new period.",
            hint="Give the table a delete policy instead.",
            sqlstate=NOT_SUPPORTED,
        )
    for child in model["children"] or ():
        check_repeatable(child)


def new_tables(
    parent: Parent, model: Sibling, label: str, taken: set[str], partition_of: str | None = None
) -> Iterator[NewTable]:
    """Yield the partition, and then whatever the model has below it."""
    name = f"{identifier(parent['schema'])}.{identifier(claim_name(parent['table'], label, taken))}"
    yield NewTable(name, model, partition_of)
    for number, child in enumerate(model["children"] or ()):
        yield from new_tables(parent, child, f"{label}_s{number}", taken, name)


def create(parent: Parent, table: NewTable) -> str:
    """PARTITION OF would lock the parent against everyone, so the partition starts on its own."""
    model = table.model
    if table.partition_of:
        clauses = [f"PARTITION OF {table.partition_of} {model['bounds']}"]
    else:
        clauses = [f"(LIKE {parent['name']} {INCLUDING})"]
    if model["partition_by"]:
        clauses.append(f"PARTITION BY {model['partition_by']}")
    elif model["access_method"]:
        clauses.append(f"USING {identifier(model['access_method'])}")
    clauses.append(storage(model["options"], parent["tablespace"]))
    return f"CREATE TABLE {table.name} {' '.join(clauses)}".rstrip()


def options(stored: list[str]) -> str:
    pairs = (option.partition("=") for option in stored)
    return f"({', '.join(f'{name} = {literal(value)}' for name, _, value in pairs)})"


def storage(parameters: list[str] | None, tablespace: str | None) -> str:
    clauses = [f"WITH {options(parameters)}"] if parameters else []
    clauses += [f"TABLESPACE {identifier(tablespace)}"] if tablespace else []
    return " ".join(clauses)


def dress(parent: Parent, table: NewTable) -> Iterator[str]:
    """Yield what a partition does not inherit."""
    for constraint in table.model["constraints"] or ():
        yield f"ALTER TABLE {table.name} ADD {constraint}"
    for index in table.model["unique_indexes"] or ():
        yield f"CREATE UNIQUE INDEX ON {table.name} {index}"
    changes = []
    if parent["owner"] != parent["author"]:
        changes.append(f"OWNER TO {identifier(parent['owner'])}")
    if parent["row_security"]:
        changes.append("ENABLE ROW LEVEL SECURITY")
    if parent["force_row_security"]:
        changes.append("FORCE ROW LEVEL SECURITY")
    # Set on the parent it has no effect, so many set it on the partitions alone.
    identity = parent["replica_identity"]
    identity = table.model["replica_identity"] if identity == "d" else identity
    if identity in _REPLICA_IDENTITY:
        changes.append(f"REPLICA IDENTITY {_REPLICA_IDENTITY[identity]}")
    if changes:
        yield f"ALTER TABLE {table.name} {', '.join(changes)}"
    yield from _grants(parent, table.name)
    for policy in parent["row_policies"] or ():
        yield _row_policy(parent, policy, table.name)


def _roles(names: list[str | None]) -> str:
    return ", ".join(identifier(name) if name else "PUBLIC" for name in names)


def without_default_grants(parent: Parent, table: str) -> Iterator[str]:
    """The author's default privileges are not the parent's."""
    if others := [role for role in parent["default_grantees"] or () if role != parent["owner"]]:
        yield f"REVOKE ALL ON {table} FROM {_roles(others)}"


def _grants(parent: Parent, table: str) -> Iterator[str]:
    yield from without_default_grants(parent, table)
    for grant in parent["grants"] or ():
        option = " WITH GRANT OPTION" if grant["grantable"] else ""
        yield f"GRANT {grant['privileges']} ON {table} TO {_roles([grant['role']])}{option}"


def _row_policy(parent: Parent, policy: RowPolicy, table: str) -> str:
    clauses = [
        f"CREATE POLICY {identifier(policy['name'])} ON {table}",
        f"AS {policy['permissive']} FOR {policy['command']} TO {_roles(policy['roles'])}",
    ]
    for keyword, condition in (("USING", policy["using"]), ("WITH CHECK", policy["check"])):
        if condition:
            clauses.append(f"{keyword} ({_requalified(condition, parent, table)})")
    return " ".join(clauses)


def _requalified(condition: str, parent: Parent, table: str) -> str:
    """A subquery in a row policy names the policy's table; make it name the partition."""
    columns = "|".join([*map(re.escape, parent["quoted_columns"]), r"\*"])
    qualifier = rf"(?<![\w.$]){re.escape(parent['quoted_table'])}(?=\.(?:{columns})(?![\w$(]))"
    tokens = rf"""({qualifier})|'[^']*'|(?:"[^"]*")+"""
    return re.sub(tokens, lambda match: table if match[1] else match[0], condition)
