"""What 0.1.0 stored has no settings: a declaration that they affect stops, and the others go on."""

import subprocess
import sys
from pathlib import Path

import pytest
from database import Database
from outcomes import ago, ids, refused
from servers import Cluster

sys.path.append(str(Path(__file__).parents[1] / "packaging"))
from test_first_release import released_script

ZONE = {"time_zone": "America/Los_Angeles"}
AFFECTED = {
    "text_to_instant": {"clock": "written::timestamptz", **ZONE},
    "text_to_date": {"clock": "written::date", "time_zone": "UTC"},
    "instant_to_date": {"clock": "at::date", **ZONE},
    "in_a_function": {"clock": "at", "only_if": "is_past(written)"},
    "in_a_view": {"clock": "at", "only_if": "NOT EXISTS (SELECT FROM due)"},
    "two_functions_down": {"clock": "at", "only_if": "is_over(written)"},
    "year_first": {"clock": "at", "only_if": "at > '01/02/03'"},
    "in_a_condition": {"clock": "at", "only_if": "written::date < '2030-01-01'"},
}
UNAFFECTED = {
    "plain": {"clock": "at", "only_if": "id::text <> '0' AND at < '2030-01-01'"},
    "with_a_format": {"clock": "to_date(written, 'YYYY-MM-DD')", **ZONE},
    "other_function": {"clock": "at", "only_if": "is_filled(written)"},
    "plain_view": {"clock": "at", "only_if": "NOT EXISTS (SELECT FROM early)"},
    "text_literal": {"clock": "at", "only_if": "written <> '01/02/03'"},
    "utc_date": {"clock": "at::date", "time_zone": "UTC"},
    "arithmetic": {"clock": "at + interval '1 day'"},
}
RELATED = ("by_subject", "by_link")


def declare(db, name, **more):
    arguments = {**AFFECTED, **UNAFFECTED}.get(name, {"clock": "at"})
    db.select("set_delete_policy", name, name, keep="1 day", **arguments, **more)
    if name == "by_subject":
        db.select("set_subject", name, "day", "written::date")
    if name == "by_link":
        db.select("set_link", name, "children", "protect", "c.written::date = p.at")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    script = released_script(tmp_path_factory.mktemp("released"))
    with Cluster(settings={"fsync": "off"}) as cluster:
        (cluster.extension_directory / script.name).write_bytes(script.read_bytes())
        with Database.created(cluster, "old") as db:
            db.execute("CREATE EXTENSION pg_retention VERSION '0.1.0' CASCADE")
            db.execute("""
                CREATE TABLE children (written text);
                CREATE FUNCTION is_past(text) RETURNS boolean RETURN $1::date < '2030-01-01';
                CREATE FUNCTION as_day(text) RETURNS bool LANGUAGE sql AS 'SELECT date($1) < now()';
                CREATE FUNCTION is_over(text) RETURNS bool LANGUAGE sql AS 'SELECT as_day($1)';
                CREATE VIEW due AS SELECT FROM children WHERE written::date < now();
                CREATE VIEW early AS SELECT FROM children WHERE now() < '2020-01-01';
                CREATE FUNCTION is_filled(text) RETURNS boolean RETURN $1 <> ''""")
            for name in (*AFFECTED, *UNAFFECTED, *RELATED):
                db.execute(
                    f"CREATE TABLE {name} (id, at, written) AS SELECT 1, {ago(9)}, '2020-01-01'"
                )
                declare(db, name)
            db.dumped = subprocess.check_output([cluster.bindir / "pg_dump", "-Fc", db.dsn])
            yield db


@pytest.fixture(params=["updated", "restored"])
def new(request, old):
    if request.param == "updated":
        old.execute("ALTER EXTENSION pg_retention UPDATE")
        yield old
        return
    with Database.created(old.cluster, "restored") as db:
        subprocess.run(
            [db.cluster.bindir / "pg_restore", "-d", db.dsn], input=old.dumped, check=True
        )
        db.select("resume")
        yield db


def test_only_what_a_cast_affects_stops_until_it_is_declared_again(new):
    status = new.rows("SELECT policy, problem FROM retention.status WHERE state = 'broken'")
    assert {row.policy for row in status} == {*AFFECTED, *RELATED}
    assert all("must be declared again" in row.problem for row in status)
    with refused("must be declared again"):
        new.purge()
    names = (*AFFECTED, *UNAFFECTED, *RELATED)
    assert {name for name in names if ids(new, name)} == {*AFFECTED, *RELATED}

    # What 0.1.0 declared is watched from the first purge on.
    with new.connection.transaction(force_rollback=True):
        new.execute("CREATE OR REPLACE FUNCTION is_filled(text) RETURNS boolean RETURN true")
        problem = "SELECT problem FROM retention.status WHERE policy = 'other_function'"
        assert "was replaced" in new.value(problem)

    new.select("set_subject", "by_subject", "day", "written::date")
    new.select("set_link", "by_link", "children", "protect", "c.written::date = p.at")
    for name in names:
        # The literal now reads month first, which is a change.
        declare(new, name, approval="CHG-1" if name == "year_first" else None)
    new.purge()
    assert not any(ids(new, name) for name in names)
