"""One section of a policy file for every tenant's schema."""

import pytest
from command import run

SIGNED = ("--reason", "LIT-7", "--actor", "legal")
FILE = """\
[settings]
actor = "system"
policy_ref = "v1"

[[subject]]
target = "tenant_*.jobs"
kind = "{schema}_user"
id = "user_id"

[[link]]
parent = "tenant_*.jobs"
child = "{schema}.logs"
action = "delete"
match = "c.job = p.id"

[policy."{schema}_jobs"]
type = "delete"
target = "tenant_*.jobs"
clock = "at"
keep = "30 days"

[[guard]]
target = "tenant_*.jobs"
"""
LINES = """
[policy."{schema}_lines"]
type = "partition"
target = "tenant_*.lines"
keep = "30 days"
"""


def add_tenant(db, schema):
    """Four expired jobs of two users, with a log line each."""
    db.execute(
        f"CREATE SCHEMA {schema};"
        f"CREATE TABLE {schema}.jobs (id int PRIMARY KEY, user_id int, at timestamptz);"
        f"INSERT INTO {schema}.jobs"
        " SELECT n, n % 2, now() - interval '40 days' FROM generate_series(1, 4) AS n;"
        f"CREATE TABLE {schema}.logs AS SELECT id AS job FROM {schema}.jobs;"
        f"CREATE TABLE {schema}.lines (at timestamptz) PARTITION BY RANGE (at)"
    )


def left(db, *schemas):
    return [db.value(f"SELECT count(*) FROM {schema}.logs") for schema in schemas]


def findings(db, status=0):
    rows = run(db, "doctor", "--json", status=status).json
    return [(row["severity"], row["target"]) for row in rows if "apply FILE" in row["problem"]]


@pytest.fixture
def apply(db, tmp_path):
    def apply(text, *words, status=0):
        (tmp_path / "file").write_text(text)
        return run(db, "apply", tmp_path / "file", "--count-seconds", 0, *words, status=status)

    for schema in ("tenant_a", "tenant_b", "tenantxc"):
        add_tenant(db, schema)
    return apply


def test_a_tenants_hold_warns_only_of_its_own_and_of_shared_policies(db, apply):
    apply(FILE + LINES, "--confirm")
    db.select("set_delete_policy", "shared", "tenantxc.jobs", clock="at", keep="1 day")
    db.hold("tenant_a_user", 1)
    assert db.notices[-1] == 'hold 1 does not reach policies "shared", "tenant_a_lines"'


def test_status_fails_while_a_new_tenant_has_no_policy(db, apply):
    apply(FILE, "--confirm")
    add_tenant(db, "tenant_c")
    assert "tenant_c is a new tenant" in run(db, "status", "--json", status=1).out
    apply(FILE, "--confirm")
    run(db, "status")


def test_a_hold_stays_within_its_tenant(db, apply):
    apply(FILE, "--confirm")
    run(db, "hold", "tenant_a_user", "1", *SIGNED)
    run(db, "purge", "--confirm")
    assert left(db, "tenant_a", "tenant_b", "tenantxc") == [2, 0, 4]
    assert len(db.rows("SELECT FROM retention.guards")) == 2


def test_a_new_tenant_shows_until_the_file_is_applied_again(db, apply):
    apply(FILE, "--confirm")
    apply(FILE, "--check")
    add_tenant(db, "tenant_new")
    assert "now for tenant_new" in apply(FILE, "--check", status=1).out
    assert findings(db, status=1) == [("error", "tenant_new")]
    apply(FILE, "--confirm")
    assert findings(db) == []
    run(db, "purge", "--confirm")
    assert left(db, "tenant_new") == [0]


def test_a_dropped_tenant_shows_and_fails_nothing(db, apply):
    apply(FILE + LINES, "--confirm")
    db.execute("DROP SCHEMA tenant_a CASCADE")
    assert "policy tenant_a_jobs" in apply(FILE + LINES, "--check", status=1).out
    assert "tenant_a" not in run(db, "policies", "--toml").out
    apply(FILE + LINES, "--confirm")
    assert findings(db) == [("warning", "tenant_a")]
    for words in (["plan"], ["rotate"], ["maintain"], ["purge", "--confirm"], ["status"]):
        run(db, *words)
    assert left(db, "tenant_b") == [0]
    apply(FILE + LINES, "--confirm", "--drop-missing")
    apply(FILE + LINES, "--check")
    assert findings(db) == []


def test_a_link_from_a_dropped_tenant_stops_no_policy_on_a_shared_table(db, apply):
    db.execute("CREATE TABLE accounts AS SELECT 1 AS id, now() - interval '40 days' AS at")
    apply(
        '[[link]]\nparent = "accounts"\nchild = "tenant_*.logs"\naction = "delete"\n'
        'match = "c.job = p.id"\n'
        '[policy.account]\ntype = "delete"\ntarget = "accounts"\nclock = "at"\nkeep = "30 days"',
        "--confirm",
    )
    db.execute("DROP SCHEMA tenant_a CASCADE")
    db.purge()
    assert left(db, "tenant_b") == [3]


def test_a_new_tenant_stops_the_policies_that_its_links_would_restrain_and_no_others(db, apply):
    db.execute("CREATE TABLE accounts AS SELECT 9 AS id, now() - interval '40 days' AS at")
    text = FILE + (
        '[[link]]\nparent = "accounts"\nchild = "tenant_*.jobs"\naction = "protect"\n'
        'match = "c.user_id = p.id"\n'
        '[policy.account]\ntype = "delete"\ntarget = "accounts"\nclock = "at"\nkeep = "30 days"'
    )
    apply(text, "--confirm")
    add_tenant(db, "tenant_new")
    db.execute("UPDATE tenant_new.jobs SET user_id = 9, at = now()")
    assert "schema tenant_new lacks the link" in run(db, "purge", "--confirm", status=1).err
    assert left(db, "tenant_a", "tenant_b") == [0, 0]
    assert findings(db, status=1) == [("error", "tenant_new")]
    account = run(db, "status", "--json", status=1).json[0]
    assert (account["policy"], account["state"]) == ("account", "failing")
    assert "schema tenant_new lacks" in account["problem"]
    apply(text, "--confirm")
    run(db, "purge", "--confirm")
    assert db.column("SELECT id FROM accounts") == [9]


def test_a_table_that_a_tenant_gains_loses_no_held_row_before_its_subject_is_declared(db, apply):
    notes = "CREATE TABLE {0}.notes (job int REFERENCES {0}.jobs ON DELETE CASCADE, author int)"
    db.execute(notes.format("tenant_a"))
    text = FILE + '[[subject]]\ntarget = "tenant_*.notes"\nkind = "{schema}_user"\nid = "author"'
    apply(text, "--confirm")
    db.hold("tenant_b_user", 7)
    db.execute(notes.format("tenant_b") + "; INSERT INTO tenant_b.notes VALUES (1, 7)")
    run(db, "purge", "--confirm", status=1)
    apply(text, "--confirm")
    run(db, "purge", "--confirm")
    assert db.column("SELECT author FROM tenant_b.notes") == [7]
    assert left(db, "tenant_a", "tenant_b") == [0, 1]


def test_a_renamed_tenant_is_not_taken_for_dropped_and_keeps_its_held_rows(db, apply):
    apply(FILE, "--confirm")
    hold_id = db.hold("tenant_a_user", 1)
    db.execute("ALTER SCHEMA tenant_a RENAME TO tenant_z")
    run(db, "status", status=1)
    mend = (FILE, "--confirm", "--drop-missing", "--approval", "A")
    assert "active holds" in apply(*mend, status=1).err
    apply(FILE, "--confirm", "--approval", "A", status=1)
    run(db, "purge", "--confirm", status=1)
    assert left(db, "tenant_z", "tenant_b") == [4, 0]
    db.release(hold_id)
    apply(*mend)
    run(db, "purge", "--confirm")
    assert left(db, "tenant_z") == [0]


def test_patterns_are_printed_as_patterns_beside_a_tenants_own_section(db, apply):
    add_tenant(db, "tenant_c")
    own = '[policy.tenant_a_jobs]\ntype = "delete"\ntarget = "tenant_a.jobs"\nclock = "at"\n'
    apply(FILE + own + 'keep = "90 days"\n', "--confirm")
    assert {policy for policy, _, _ in db.planned()} == {"tenant_b_jobs", "tenant_c_jobs"}
    printed = run(db, "policies", "--toml").out
    assert printed == FILE.replace('[policy."', own + 'keep = "90 days"\n\n[policy."')
    apply(printed, "--check")
    # What a person has dropped is not brought back.
    db.select("drop_policy", "tenant_c_jobs")
    assert "{schema}_jobs" not in run(db, "policies", "--toml").out


def test_a_database_with_no_tenants_yet_takes_the_file(db, apply):
    text = FILE.replace("tenant_*", "shop_*")
    assert "no schema matches shop_*" in apply(text, "--confirm").err
    apply(run(db, "policies", "--toml").out, "--check")
    add_tenant(db, "shop_1")
    assert findings(db, status=1) == [("error", "shop_1")]


def test_one_variable_sets_every_tenants_period(db, apply, monkeypatch):
    monkeypatch.setenv("RETENTION_JOBS_DAYS", "60")
    apply(FILE, "--confirm")
    assert db.column("SELECT keep FROM retention.policies") == ["60 days", "60 days"]


def test_a_schemas_name_stays_a_name(db, apply):
    add_tenant(db, '"tenant_Big One"')
    reads = """only_if = "t.id IN (SELECT job FROM {schema}.logs) AND '{schema}' <> 'tenant_b'"\n"""
    text = FILE.replace("[[guard]]", reads + "[[guard]]")
    apply(text, "--confirm")
    assert {policy for policy, _, _ in db.planned()} == {"tenant_a_jobs", "tenant_Big One_jobs"}
    assert run(db, "policies", "--toml").out.count("[policy.") == 1
    add_tenant(db, '''"tenant_' OR ""x"" = '"''')
    assert "cannot be put into" in apply(text, status=1).err
    apply(FILE, "--confirm", "--approval", "A")
    assert db.value("SELECT count(*) FROM retention.policies") == 4


def test_a_faulty_pattern_gets_its_cause(db, apply):
    for old, new, cause in [
        ('"{schema}_jobs"', "jobs", 'Begin it with [policy."{schema}_jobs"]'),
        ('"tenant_*.jobs"\nkind', '"tenat_*.jobs"\nkind', "no schema matches tenat_*"),
        ("{schema}.logs", "{schema}.log", "has jobs and log"),
        ("{schema}.logs", "other_*.logs", "two patterns"),
        ("{schema}.logs", "tenant_a.log*", "no pattern for schemas"),
        ("{schema}.logs", "x_{schema}.logs", "no pattern for schemas"),
        ('"tenant_*.jobs"\nkind', '"tenant_a.jobs"\nkind', "no table with a *"),
        ('"user_id"', '"{schema}"', "has no meaning"),
        ("[[guard]]", '[[guard]]\ntarget = "*_a.jobs"\n[[guard]]', "both declare"),
    ]:
        assert cause in apply(FILE.replace(old, new), "--confirm", status=1).err
    assert db.rows("SELECT FROM retention.patterns") == []


def test_an_operator_applies_patterns_and_an_auditor_prints_them(own_db, tmp_path):
    own_db.execute("CREATE ROLE ops LOGIN; CREATE ROLE audit LOGIN")
    own_db.execute("GRANT CREATE ON DATABASE postgres TO ops")
    own_db.select("grant_access", "ops", "operator")
    own_db.select("grant_access", "audit", "auditor")
    ops = own_db.session("ops")
    add_tenant(ops, "tenant_a")
    (tmp_path / "file").write_text(FILE)
    run(ops, "apply", tmp_path / "file", "--confirm")
    assert run(own_db.session("audit"), "policies", "--toml").out == FILE
