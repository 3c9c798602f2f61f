"""Lints the PL/pgSQL bodies, which sqlfluff cannot see into."""

import pytest

pytestmark = pytest.mark.plpgsql_check

# A trigger function is checked against each table that uses it. One that users' tables get
# later is checked against a stand-in.
FINDINGS = """
SELECT DISTINCT format('%s line %s: %s: %s', p.oid::regproc, c.lineno, c.level, c.message)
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
    -- That argument is there only to give a polymorphic result its type.
    AND c.message <> 'unused parameter "shape"'
ORDER BY 1
"""


@pytest.fixture
def findings(db):
    db.execute("CREATE EXTENSION plpgsql_check; CREATE TABLE stand_in (id bigint)")
    db.execute("SELECT retention._make_runner(current_user)")
    return lambda: db.column(FINDINGS)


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
