"""The model of tests/model, on a tenant schema and on tables that are distributed by their part.

MODEL_CASES and UNDO_MODEL_CASES set the numbers of cases of each kind. MODEL_SEED chooses others.
"""

import importlib
import os
import random
import re
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from citus_nodes import RESET
from running import last_run

pytestmark = pytest.mark.citus
CASES = int(os.environ.get("MODEL_CASES", 10))
UNDO_CASES = int(os.environ.get("UNDO_MODEL_CASES", 4))
SEED = int(os.environ.get("MODEL_SEED", 0))


class RefusedByCitus(Exception):
    """Citus cannot have these tables."""


@pytest.fixture
def model(db, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "model")
    model = importlib.import_module("test_model")
    db.execute("SET citus.enable_ddl_propagation = off")
    db.execute(model.WITNESS)
    db.execute("RESET citus.enable_ddl_propagation")
    # The witness sees an open batch only on the connection that the batch has used.
    db.execute("SET citus.max_adaptive_executor_pool_size = 1")
    yield model
    db.execute("DROP FUNCTION witness, current_state CASCADE")


def change_draws(monkeypatch, **changes):
    """Pass what each of these functions of cases.py draws to its change."""
    cases = importlib.import_module("cases")
    for name, change in changes.items():
        draw = getattr(cases, name)

        def changed(*arguments, draw=draw, change=change):
            drawn = draw(*arguments)
            change(drawn, *arguments)
            return drawn

        monkeypatch.setattr(cases, name, changed)


def without_inheritance(table, *_):
    table.shape = table.shape.replace("inherited", "plain")


def within_a_part(relation, _dice, tables, _number):
    relation.columns["part"] = "part"
    relation.resets = relation.resets[:1]
    shapes = {table.name: table.shape for table in tables}
    if "partitioned" in (shapes[relation.parent.table], shapes[relation.child.table]):
        relation.on_delete = None
        relation.link = "protect" if relation.link == "protect" else "delete"
    elif (relation.on_delete or "").startswith("SET"):
        # Citus has no key that unsets columns beside the distribution column.
        relation.on_delete, relation.link = "NO ACTION", "set_null"


def by_part(policy, *_):
    policy.only_without = None
    if policy.group_by:
        policy.group_by = (policy.group_by[0], "part")
    if policy.keep_newest:
        policy.per = (*policy.per[:1], "part")


def as_tenant(case, statements, scripts):
    place = next(n for n, text in enumerate(statements) if text.startswith("CREATE VIEW"))
    statements.insert(place, f"SELECT citus_schema_distribute('{scripts.SCHEMA}')")
    return statements


def as_distributed(case, statements, scripts):
    statements = [
        re.sub(r'(PRIMARY KEY \("(?:[^"]|"")*")\)', r'\1, "part")', s) for s in statements
    ]
    place = next(n for n, s in enumerate(statements) if re.search("^CREATE VIEW|FOREIGN KEY", s))
    names = (scripts.name_of(case, scripts.Place(table)) for table in case.tables)
    statements[place:place] = [
        f"SELECT create_distributed_table($name${name}$name$, 'part')" for name in names
    ]
    return statements


def put_the_parts_on_two_nodes(db, parts):
    for shards in range(2, 20):
        db.execute(f"SET citus.shard_count = {shards}")
        db.execute("CREATE TABLE trial (part bigint)")
        db.execute("SELECT create_distributed_table('trial', 'part')")
        nodes = db.value(
            "SELECT count(DISTINCT groupid) FROM pg_dist_placement, unnest(%s::bigint[]) AS p"
            " WHERE shardid = get_shard_id_for_distribution_column('trial', p)",
            parts,
        )
        db.execute("DROP TABLE trial")
        if nodes == 2:
            return
    raise AssertionError("the parts are always on one node")


def prepare_draws(db, monkeypatch, spread):
    scripts = importlib.import_module("scripts")
    change_draws(monkeypatch, _table=without_inheritance)
    if spread is as_distributed:
        change_draws(monkeypatch, _relation=within_a_part, _policy=by_part)
        put_the_parts_on_two_nodes(db, scripts.PART_TIMES)
    return scripts


def build(db, case, spread, scripts):
    """Citus wants its commands one at a time."""
    for statement in spread(case, list(scripts.set_up(case)), scripts):
        try:
            db.execute(statement)
        except psycopg.Error as error:
            if "retention." in statement:
                raise
            raise RefusedByCitus(error.diag.message_primary) from error
    return ["SELECT"]


def check_cases(count, scripts, draw, check):
    seen = Counter()
    for number in range(SEED * 1000, SEED * 1000 + count):
        case = draw(number)
        try:
            seen.update(["checked", *check(case)])
        except RefusedByCitus as refusal:
            seen[f"not built: {refusal}"[:70]] += 1
        except (AssertionError, psycopg.Error) as error:
            script = ";\n".join([f"-- case {number}", *scripts.set_up(case)])
            raise AssertionError(script) from error
    print(dict(seen))
    assert seen["checked"] >= count / 2


@pytest.mark.parametrize("spread", [as_tenant, as_distributed])
def test_random_schemas_are_purged_as_the_reference_says(db, model, monkeypatch, spread):
    scripts = prepare_draws(db, monkeypatch, spread)
    monkeypatch.setattr(model, "set_up", lambda case: build(db, case, spread, scripts))

    def check(case):
        db.execute(RESET)
        db.execute(f"DROP SCHEMA IF EXISTS {scripts.SCHEMA} CASCADE")
        return model.check_case(db, case)

    check_cases(CASES, scripts, lambda number: model.draw_case(random.Random(number)), check)


@pytest.mark.parametrize("spread", [as_tenant, as_distributed])
def test_a_purge_and_a_restore_change_nothing(db, monkeypatch, spread):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "model")
    scripts = prepare_draws(db, monkeypatch, spread)
    undo = importlib.import_module("test_undo_model")

    def check(case):
        db.execute(RESET)
        db.execute(f"DROP SCHEMA IF EXISTS {scripts.SCHEMA} CASCADE")
        build(db, case, spread, scripts)
        for name in db.column("SELECT name FROM retention.policies"):
            db.select("set_archive", name, schema=scripts.SCHEMA.strip('"'), keep="7 days")
        before = undo.state(db)
        db.purge(batch_size=case.batch_size)
        removed, run = sum(db.audited().values()), last_run(db).run_id
        assert undo.archived_rows(db) == removed
        db.select("pause", reason="restoring")
        assert sum(row.affected for row in db.select("plan_restore", run_id=run)) == removed
        db.call("restore", confirm=True, run_id=run, actor="dba", policy_ref="v1")
        assert undo.state(db) == before, db.notices
        assert (undo.archived_rows(db), sum(db.audited().values())) == (0, 2 * removed)
        return ["rows restored"] * removed

    check_cases(UNDO_CASES, scripts, undo.restorable_case, check)
