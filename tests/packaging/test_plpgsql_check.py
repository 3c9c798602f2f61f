"""Lints the PL/pgSQL bodies, which sqlfluff cannot see into."""

import re

import pytest

pytestmark = pytest.mark.plpgsql_check

# A trigger function is checked against each table that uses it. One that users' tables get
# later is checked against a stand-in.
FINDINGS = """
SELECT DISTINCT format('%s line %s: %s', p.oid::regproc, c.lineno,
                       concat_ws(': ', c.level, c.message, c.detail))
FROM pg_proc AS p
JOIN pg_language AS l ON l.oid = p.prolang AND l.lanname = 'plpgsql'
LEFT JOIN pg_trigger AS t ON t.tgfoid = p.oid
CROSS JOIN plpgsql_check_function_tb(
    p.oid::regprocedure,
    relid => CASE WHEN p.prorettype = 'trigger'::regtype
                  THEN coalesce(t.tgrelid, 'stand_in'::regclass) ELSE 0 END,
    oldtable => t.tgoldtable, newtable => t.tgnewtable,
    anyelememttype => 'text', fatal_errors => false, extra_warnings => true) AS c
WHERE p.pronamespace IN ('retention'::regnamespace, 'retention_runner'::regnamespace)
    -- These read Citus's catalogs, which are not here.
    AND p.prosrc !~ 'BEGIN[[:space:]]+PERFORM ''PRAGMA:disable:check'
ORDER BY 1
"""
ACCEPTED = (
    # That argument is there only to give a polymorphic result its type.
    'unused parameter "shape"',
    # Settings and the planner's answers are text or jsonb, and a variable's type is their cast.
    'target type is different type than source type: cast "(text|jsonb)" value',
    # It tries on purpose, to learn from the error whether its caller could commit.
    "_assert_can_commit .* cannot commit while a subtransaction is active",
    # Each row has a whole record in one column.
    '_plan_lines .* composite OUT variable "line"',
    '_lost_keys .* composite OUT variable "known"',
    # The table that it reads is known only when it runs.
    "_export_read .* cannot to determine result of dynamic SQL",
)


@pytest.fixture
def findings(db):
    db.execute("CREATE EXTENSION plpgsql_check; CREATE TABLE stand_in (id bigint)")
    db.execute("SELECT retention._make_runner(current_user)")
    return lambda: [line for line in db.column(FINDINGS) if not re.search("|".join(ACCEPTED), line)]


def test_plpgsql_check_finds_nothing(findings):
    found = findings()
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "head",
    ["FUNCTION {}() RETURNS trigger", "FUNCTION {}(anyelement) RETURNS void", "PROCEDURE {}()"],
)
def test_every_kind_of_routine_is_checked(db, findings, head):
    body = "BEGIN PERFORM FROM no_such_table; END"
    db.execute(f"CREATE {head.format('retention._faulty')} LANGUAGE plpgsql AS '{body}'")
    assert any("_faulty" in line and "no_such_table" in line for line in findings())
