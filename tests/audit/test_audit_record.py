"""The audit as a record: append-only, searchable, and kept for its own period."""

import forms
import psycopg
import pytest
from database import Database
from running import always_due, expiring, problems, role


def records(db):
    return set(db.rows("SELECT DISTINCT target, action FROM retention.audit"))


def expire_audit(db):
    db.select("configure", audit_keep="1 ms", approval="CHG-9")
    always_due(db)
    db.execute("SELECT pg_sleep(0.002)")
    db.call("maintain")


@pytest.mark.parametrize("table", ["_audit", "_history"])
def test_not_even_a_superuser_changes_the_record_by_accident(db, table):
    expiring(db)
    db.purge()
    for statement in ("UPDATE {} SET db_user = 'x'", "DELETE FROM {}", "TRUNCATE {}"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute(statement.format(f"retention.{table}"))


def test_a_role_that_may_write_all_data_cannot_write_the_audit(db):
    writer = role(db)
    db.execute(f"GRANT pg_write_all_data TO {writer.role}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="not allowed"):
        writer.execute(
            "INSERT INTO retention._audit (policy, target, action, affected, policy_ref, actor)"
            " VALUES ('p', 't', 'delete', 1, 'v1', 'me')"
        )


@pytest.mark.parametrize(
    ("type_", "stored", "typed"),
    [
        ("int", "7", " 007"),
        ("uuid", "6f9619ff-8b86-d011-b42d-00c04fc964ff", "{6F9619FF8B86D011B42D00C04FC964FF}"),
        ("text", "007", "007"),
        ("numeric", "7.50", "07.5"),
    ],
)
def test_one_subject_is_looked_up_in_its_own_type(db, type_, stored, typed):
    db.execute(f"CREATE TABLE t (who {type_}, at timestamptz DEFAULT '2020-01-01')")
    other = "7" if type_ == "text" else stored.replace("7", "8").replace("6f", "7f")
    for who in (stored, stored, other, None):
        db.execute(f"INSERT INTO t (who) VALUES (%s::text::{type_})", who)
    db.select("set_subject", "t", "user", "who")
    db.select("set_delete_policy", "p", "t", clock="at", keep="1 day")
    db.purge()
    found = db.select("audit_of", "user", typed)
    assert sum(row.affected for row in found) == 2
    assert found == db.rows("SELECT * FROM retention.audit WHERE subject_id = %s", stored)
    assert db.select("audit_of", "user", "nobody") == []


def test_a_look_up_of_an_unknown_kind_is_refused(db):
    expiring(db)
    with pytest.raises(psycopg.errors.UndefinedObject):
        db.select("audit_of", "usr", "1")


def test_the_audit_is_kept_for_ever_by_default(db):
    expiring(db)
    db.purge()
    always_due(db)
    db.call("maintain")
    assert records(db) == {("public.events", "delete")}


def test_a_period_for_the_audit_needs_an_approval_unless_it_is_longer(db):
    expiring(db)
    db.purge()
    recorded = db.value("SELECT count(DISTINCT audit_id) FROM retention.audit")
    with pytest.raises(psycopg.Error, match=f"(?s)needs an approval.*up to {recorded} more"):
        db.select("configure", audit_keep="1 ms")
    db.select("configure", audit_keep="1 year", approval="CHG-1")
    with pytest.raises(psycopg.Error, match="needs an approval"):
        db.select("configure", audit_keep="365 days")
    db.select("configure", audit_keep="2 years")


def test_expired_records_leave_a_record_and_are_no_orphans(db):
    expiring(db)
    db.purge(batch_size=10)
    before = set(db.column("SELECT audit_id::text FROM retention.audit"))
    for _ in range(2):
        expire_audit(db)
        left = db.rows("SELECT action, approval, subject_id FROM retention.audit")
        assert set(left) == {("expire_audit", "CHG-9", id) for id in before}
        assert problems(db) == {}


def test_holds_bind_the_audit_until_they_are_released(db):
    expiring(db, "by_subject", "by_table", "free")
    db.execute("UPDATE by_subject SET user_id = 42")
    db.purge()
    holds = [
        db.hold("user", " 042"),
        db.select("place_table_hold", "by_table", reason="case", actor="legal")[0][0],
    ]
    expiry = ("retention.audit", "expire_audit")
    expire_audit(db)
    assert records(db) == {("public.by_subject", "delete"), ("public.by_table", "delete"), expiry}
    for hold in holds:
        db.release(hold)
    expire_audit(db)
    assert records(db) == {expiry}


def test_the_audit_does_not_expire_past_a_hold_that_is_being_placed(db):
    expiring(db)
    db.purge()
    before = records(db)
    db.select("configure", audit_keep="1 ms", approval="CHG-9", lock_timeout="20 ms")
    always_due(db)
    db.execute("SELECT pg_sleep(0.002)")
    holder = db.session()
    with holder.connection.transaction():
        holder.select("place_table_hold", "events", reason="case", actor="legal")
        db.call("maintain")
    db.call("maintain")
    assert records(db) == before == {("public.events", "delete")}


def test_the_audit_stays_while_paused_and_for_an_interval_after_its_period_is_set(db):
    expiring(db)
    db.purge()
    db.select("configure", audit_keep="1 ms", approval="CHG-9")
    db.call("maintain")
    db.select("pause", reason="incident")
    expire_audit(db)
    assert records(db) == {("public.events", "delete")}


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_subject_id_in_another_encoding_is_audited(db, encoding):
    name = f"{db.name}_legacy"
    with Database.created(db.cluster, name, f"template0 ENCODING {encoding}") as empty:
        legacy = forms.install_in(empty)
        legacy.execute(r"""
            CREATE TABLE notes AS SELECT E'Ren\xe9'::text AS who, timestamptz '2020-01-01' AS at;
            SELECT retention.set_subject('notes', 'user', 'who');
            SELECT retention.set_delete_policy('note', 'notes', clock => 'at', keep => '1 day')""")
        legacy.purge()
        assert (
            legacy.value(r"SELECT count(*) FROM retention.audit WHERE subject_id = E'Ren\xe9'") == 1
        )
        assert legacy.select("verify_audit") == []
