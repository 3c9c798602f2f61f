"""The planner's statements, built from facts that are written out here, with no database."""

import re

import pytest
from retention_planner.base.errors import Refusal
from retention_planner.model.policy_order import order_policies
from retention_planner.model.relations import Graph
from retention_planner.purge.cursor import Cursor, Progress
from retention_planner.purge.delete_rows import Deletion
from retention_planner.purge.steps import survey
from retention_planner.rules.hold_scope import HoldScope
from retention_planner.rules.removal_scope import RemovalScope
from retention_planner.rules.row_sets import Statement

USERS, ORDERS, LINES = 1, 2, 3
NAMES = {USERS: "users", ORDERS: "orders", LINES: "lines"}
TIMESTAMPTZ = "timestamp with time zone"
BY_DBA = {"author": "dba", "search_path": "pg_catalog, pg_temp"}


def column(name):
    kind = TIMESTAMPTZ if name == "at" else "integer"
    plain = {"collation": None, "nondeterministic": False, "not_null": False, "generated": False}
    typed = {"type": kind, "declared_type": kind, "operators": "pg_catalog"}
    return {"name": name, **typed, **plain, "sources": None}


def table(oid, **more):
    columns = [column(name) for name in ("id", "at", "user_id", "order_id", "team")]
    return {
        "oid": oid,
        "name": NAMES[oid],
        "kind": "r",
        "root": oid,
        "parents": [],
        "rules": [],
        "can_veto": False,
        "has_triggers": False,
        "unsupported": None,
        "placement": None,
        "is_hypertable": False,
        "primary_key": ["id"],
        "columns": columns,
        **more,
    }


def key(parent, child, name, on_delete="a", **more):
    return {
        "name": name,
        "parent": parent,
        "child": child,
        "on_delete": on_delete,
        "parent_columns": ["id"],
        "child_columns": [name],
        "routing_columns": [],
        "link_action": None,
        "link_author": None,
        "owns": True,
        "unset": None,
        "acts": True,
        "indexed": True,
        "sorted": True,
        "operand_types": ["integer"],
        "operators": ["="],
        **more,
    }


def binding(oid):
    return {"name": NAMES[oid], "oid": oid, "declared_oid": oid}


def expression(name):
    return {"sql": f't."{name}"', "type": column(name)["type"], "column": name}


def subject(oid, kind, name):
    named = {"table": binding(oid), "kind": kind, "id": expression(name)}
    return {**named, "audit": True, "declared": True, "problem": None, **BY_DBA}


def facts(keys=(), subjects=(), policy_on=ORDERS, tables=None):
    policy = {
        "name": "p",
        "type": "delete",
        "table": binding(policy_on),
        "keep_newest": None,
        "compiled": {"clock": expression("at"), "keep": "1 year"},
        "as_of": "2030-01-01T00:00:00+00:00",
        "archive": None,
        "cutoff": "2029-01-01T00:00:00+00:00",
        "is_operator": True,
        "can_lock": True,
        **BY_DBA,
    }
    return {
        "tables": tables or [table(oid) for oid in NAMES],
        "keys": list(keys),
        "subjects": list(subjects),
        "held_kinds": [each["kind"] for each in subjects],
        "held_readers": [],
        "links": [],
        "policies": [],
        "minimums": [],
        "erasure": None,
        "held_tables": [],
        "rights": {"dba": ["dba"]},
        "policy": policy,
        "relation": None,
    }


def owners_looked_at(given, oid):
    scope = HoldScope(Graph(given), "dba")
    return [step.target.name for step in scope.covering_owners(scope.catalog.tables[oid])]


def deletion(given):
    scope = RemovalScope(given)
    statement = Statement(scope)
    deleting = Deletion(statement, scope, reads_ahead=False)
    effects = deleting.follow(deleting.take(scope.table, "true", ()))
    return statement.text("SELECT"), [(effect.table.name, effect.action) for effect in effects]


def test_an_owner_is_looked_at_only_if_it_could_be_held_for_another_reason_than_the_rows_own():
    keys = [key(USERS, ORDERS, "user_id"), key(ORDERS, LINES, "order_id")]
    by_user = [subject(USERS, "user", "id"), subject(ORDERS, "user", "user_id")]
    assert owners_looked_at(facts(keys, by_user), ORDERS) == []
    assert owners_looked_at(facts(keys, by_user), LINES) == ["orders"]
    by_team = [*by_user, subject(USERS, "team", "team")]
    assert owners_looked_at(facts(keys, by_team), ORDERS) == ["users"]


def test_a_key_that_does_not_own_leads_to_no_hold():
    keys = [key(ORDERS, LINES, "order_id", owns=False)]
    assert owners_looked_at(facts(keys, [subject(ORDERS, "user", "user_id")]), LINES) == []


def test_a_table_that_two_paths_reach_is_deleted_from_once():
    keys = [key(USERS, ORDERS, "user_id", "c"), key(USERS, LINES, "user_id", "c")]
    text, effects = deletion(facts([*keys, key(ORDERS, LINES, "order_id", "c")], policy_on=USERS))
    assert re.findall(r"DELETE FROM (\w+)", text) == ["users", "orders", "lines"]
    assert effects == [("users", "delete"), ("orders", "cascade"), ("lines", "cascade")]


@pytest.mark.parametrize(("on_delete", "link", "updates"), [("n", None, 0), ("a", "set_null", 1)])
def test_only_a_link_needs_an_update_of_our_own(on_delete, link, updates):
    unset = [{"name": "order_id", "required": False, "default": None}]
    text, effects = deletion(
        facts([key(ORDERS, LINES, "order_id", on_delete, link_action=link, unset=unset)])
    )
    assert text.count("UPDATE lines") == updates
    assert effects == [("orders", "delete"), ("lines", "set_null")]


def test_a_set_that_nothing_reads_is_left_out_and_a_change_never_is():
    statement = Statement(HoldScope(Graph(facts()), "dba"))
    statement.add("unread", "SELECT 1")
    source = statement.add("source", "SELECT 2")
    statement.add_change("copy", f"INSERT INTO archive SELECT * FROM {source}")
    assert re.findall(r"(\w+)_\d+ AS", statement.text("SELECT")) == ["source", "copy"]


def test_a_relative_whose_rows_are_elsewhere_is_refused():
    tables = [table(ORDERS), table(LINES, unsupported="is a foreign table")]
    with pytest.raises(Refusal, match="lines is a foreign table"):
        RemovalScope(facts([key(ORDERS, LINES, "order_id")], tables=tables))


@pytest.mark.parametrize(("removes", "first"), [(True, "parent"), (False, "child")])
def test_a_parent_runs_before_what_it_removes_and_after_what_protects_it(removes, first):
    policies = [
        {"name": "child", "type": "delete", "table": LINES},
        {"name": "clear", "type": "clear", "table": USERS},
        {"name": "parent", "type": "delete", "table": ORDERS},
    ]
    relation = {"parent": ORDERS, "child": LINES, "removes": removes, "protects": not removes}
    order = [turn["policy"] for turn in order_policies(policies, [relation])]
    assert (order[0], order[-1]) == (first, "clear")


@pytest.mark.parametrize(
    ("blocks", "most_rows", "walk", "is_tried_whole"),
    [
        (3, None, Progress(), True),
        (4, None, Progress(), False),
        (1, 100, Progress(), False),
        (1, None, Progress(was_tried_whole=True), False),
        (1, None, Progress(walk="blocks"), False),
    ],
)
def test_a_table_of_one_window_is_tried_once_without_a_look_at_its_indexes(
    blocks, most_rows, walk, is_tried_whole
):
    cursor = Cursor("plan", "", {}, "", rows=walk).stored()
    first = {"cursor": cursor, "extent": {"blocks": [blocks]}, "most_rows": most_rows}
    asked = survey(facts(), first)
    assert (asked["tries_whole"], not asked["ordered_scan"]) == (is_tried_whole, is_tried_whole)
