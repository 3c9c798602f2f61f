"""Checking a rule's arguments, and choosing the one subject that it follows."""

from __future__ import annotations

from typing import TypedDict

from ..base.errors import UNDEFINED_OBJECT, Refusal
from ..declare.policy import Written, checked_clearing
from ..model.catalog import Subject, Table
from ..model.facts import Facts, StoredExpression, StoredPolicy
from ..rules.erasing import requested_rows
from ..rules.hold_coverage import around
from ..rules.routes import Routes, label, route_name, stored_rule


class Arguments(TypedDict):
    action: str
    columns: list[str | None] | None
    set_to: dict[str, StoredExpression]
    reason: str | None
    id: str | None


class CompiledRule(TypedDict):
    name: str
    subject_target: str
    id: str
    compiled: StoredPolicy


def compile_rule(facts: Facts, reader: str, table: int, given: Arguments) -> CompiledRule:
    scope, action = around(facts, reader), given["action"]
    target, routes = scope.catalog.tables[table], requested_rows(scope).routes
    _check_combination(given)
    subject, is_own = _chosen(routes, target, given["id"])
    name = route_name(target, subject, is_own)
    for other in routes.all:
        overlaps = other.table is not target and other.oids & target.family
        if other.rule and not other.implied_by and other.subject == subject and overlaps:
            raise Refusal(
                f"{target.name} shares rows with {other.table.name}, which has a rule already",
                hint="Drop that rule first.",
            )
    clearing: StoredPolicy = {}
    if action == "clear":
        written = Written(columns=given["columns"], anonymize=True)
        clearing = checked_clearing(target, written, given["set_to"])
    return {
        "name": name,
        "subject_target": subject.table.name,
        "id": label(subject, is_own),
        "compiled": stored_rule(routes.kind, action, subject, clearing),
    }


def _check_combination(given: Arguments) -> None:
    action, clears = given["action"], bool(given["columns"] or given["set_to"])
    if action not in ("delete", "clear", "keep"):
        raise Refusal(
            f'there is no erasure action "{action}"', hint="The actions are delete, clear and keep."
        )
    if action == "clear" and not clears:
        raise Refusal("the rule clears nothing", hint="Pass columns, set_to or both.")
    if action != "clear" and clears:
        raise Refusal(
            f"a {action} rule takes no columns or set_to", hint="Use the action clear for those."
        )
    if action == "keep" and not given["reason"]:
        raise Refusal("a keep rule needs a reason", hint="Say why the rows stay. Receipts show it.")


def _chosen(routes: Routes, table: Table, written: str | None) -> tuple[Subject, bool]:
    own = [(subject, True) for subject in routes.own_subjects(table)]
    owners = [(subject, False) for subject, _ in routes.through_owners(table)]
    choices = own or owners
    if not choices:
        raise Refusal(
            f'no subject of kind "{routes.kind}" finds rows in {table.name}',
            detail="It has none of its own, and no owner with one.",
            hint="Call retention.set_subject() for it first.",
            sqlstate=UNDEFINED_OBJECT,
        )

    def is_meant(subject: Subject, is_own: bool) -> bool:
        names = {label(subject, True), subject.written or subject.id.sql}
        tables = (subject.table.name, subject.table.name.partition(".")[2])
        qualified = {f"{prefix}.{name}" for prefix in tables for name in names}
        return written in qualified or (written in names and (is_own or not own))

    meant = choices if written is None else [c for c in (*own, *owners) if is_meant(*c)]
    if len(meant) == 1:
        return meant[0]
    listed = ", ".join(f"'{label(*choice)}'" for choice in meant or (*own, *owners))
    if not meant:
        raise Refusal(
            f'table {table.name} has no subject "{routes.kind}" with the id {written}',
            hint=f"Pass one of {listed}.",
            sqlstate=UNDEFINED_OBJECT,
        )
    raise Refusal(
        f'several subjects of kind "{routes.kind}" find rows in {table.name}',
        detail="Some may find rows that are other people's, so each needs a rule of its own.",
        hint=f"Pass id as one of {listed}.",
    )
