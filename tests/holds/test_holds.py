"""Placing and releasing holds, and how their ids match."""

import pytest
from outcomes import ago, ids, own_row, purge_as_planned, refused

ANN = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


def events(db, id_type="bigint", values="(1, 7), (2, 8), (3, NULL)"):
    db.execute(f"""
        CREATE TABLE events (id int, who {id_type}, whom {id_type},
                             at timestamptz DEFAULT {ago(40)});
        INSERT INTO events VALUES {values}""")
    db.select("set_subject", "events", "user", "who")
    db.select("set_delete_policy", "p", "events", clock="at", keep="30 days")


def test_a_held_row_stays_until_every_hold_on_it_is_released(db):
    events(db)
    first, second = db.hold("user", 7), db.hold("user", 7)
    assert own_row(db, "p").held == 1
    db.release(first)
    purge_as_planned(db)
    assert ids(db, "events") == [1]
    db.release(second)
    purge_as_planned(db)
    assert ids(db, "events") == []
    holds = db.rows("SELECT placed_by, released_by, active FROM retention.holds")
    assert holds == [("legal", "legal", False)] * 2


@pytest.mark.parametrize(
    ("id_type", "stored", "typed"),
    [
        ("uuid", ANN, ANN.upper()),
        ("uuid", ANN, f"{{{ANN.replace('-', '')}}}"),
        ("integer", "-7", "-07"),
        ("uuid", ANN, f" {ANN}\r\n"),
        ("text", ANN, f"\u00a0{ANN.upper()} "),
        ("bigint", "7", "007"),
        ("varchar(3)", " 7", " 7"),
        ("char(3)", "77", "77"),
        ("text", "NULL", "NULL"),
    ],
)
def test_an_id_matches_however_it_is_typed(db, id_type, stored, typed):
    events(db, id_type, f"(1, '{stored}'), (2, NULL)")
    db.hold(" User", typed)
    purge_as_planned(db)
    assert ids(db, "events") == [1]


def test_a_hold_covers_every_column_of_its_kind(db):
    events(db, values="(1, 7, 8), (2, 8, 7), (3, 8, 8)")
    db.select("set_subject", "events", "user", "whom")
    db.hold("user", 7)
    purge_as_planned(db)
    assert ids(db, "events") == [1, 2]
    assert db.rows("SELECT subject_kind, subject_id FROM retention.audit") == [("user", "8")]


def test_one_kind_can_have_several_types_and_later_subjects(db):
    db.execute("CREATE TABLE mails (args jsonb)")
    db.select("set_subject", "mails", "user", "args ->> 'user'")
    db.hold("user", "ann")
    db.hold("user", 7)
    events(db)
    purge_as_planned(db)
    assert ids(db, "events") == [1]


def test_a_subject_can_be_kept_out_of_the_audit(db):
    events(db)
    db.select("set_subject", "events", "user", "who", audit=False)
    db.hold("user", 7)
    purge_as_planned(db)
    assert db.rows("SELECT subject_id, affected FROM retention.audit") == [(None, 2)]


def test_a_table_hold_keeps_the_table_what_it_owns_and_a_renamed_self(db):
    db.execute(f"""CREATE TABLE cases (id int PRIMARY KEY); INSERT INTO cases VALUES (1);
        CREATE TABLE notes (id int REFERENCES cases ON DELETE CASCADE, at timestamptz);
        INSERT INTO notes VALUES (1, {ago(40)}), (NULL, {ago(40)})""")
    db.select("set_delete_policy", "p", "notes", clock="at", keep="30 days")
    db.select("place_table_hold", "cases", reason="case", actor="legal")
    db.execute("ALTER TABLE cases RENAME TO old_cases")
    purge_as_planned(db)
    assert ids(db, "notes") == [1]


@pytest.mark.parametrize(
    ("arguments", "message", "hint"),
    [
        ({"kind": "usr"}, 'no table has a subject of kind "usr"', "user"),
        ({"id": "seven"}, "cannot be the id", "bigint"),
        ({"id": " "}, "id is missing", ""),
        ({"reason": ""}, "reason is missing", ""),
        ({"actor": None}, "actor is missing", ""),
        ({"category": "gdpr"}, "no hold category", "legal"),
    ],
)
def test_a_hold_that_would_protect_nothing_is_refused(db, arguments, message, hint):
    events(db)
    with refused(message, hint):
        db.select(
            "place_hold", **{"kind": "user", "id": "7", "reason": "r", "actor": "a", **arguments}
        )
    assert db.rows("SELECT FROM retention.holds") == []


def test_a_hold_is_released_once(db):
    events(db)
    db.release(db.hold("user", 7))
    with refused("already released"):
        db.release(1)
    with refused("does not exist"):
        db.release(2)


def test_a_subject_that_a_hold_relies_on_cannot_be_dropped(db):
    events(db)
    hold_id = db.hold("user", 7)
    with refused("active holds"):
        db.select("drop_subject", "events", "user", "who")
    db.release(hold_id)
    db.select("drop_subject", "events", "user", "who")
    assert db.rows("SELECT FROM retention.subjects") == []


def test_a_renamed_subject_column_stops_the_policy_until_it_is_declared_again(db):
    events(db)
    db.hold("user", 7)
    db.execute("ALTER TABLE events RENAME who TO actor")
    with refused('column "who"'):
        db.purge()
    with refused("active holds"):
        db.select("drop_subject", "events", "user", "who")
    db.select("set_subject", "events", "user", "actor")
    db.select("drop_subject", "events", "user", "who")
    purge_as_planned(db)
    assert ids(db, "events") == [1]


def test_a_run_sees_a_hold_whose_transaction_had_closed_the_gate_before(db):
    events(db, values="(1, 7), (2, 8), (3, 9)")
    db.hold("user", 1)
    run_id = db.select("_begin_run", "purge", None, None, None, None, "dba", "v1", 1, None)[0][0]
    holder = db.session()
    holder.execute("BEGIN; SAVEPOINT first_try")
    holder.hold("user", 2)
    holder.execute("ROLLBACK TO first_try")
    db.select("_step", run_id)
    holder.hold("user", 9)
    holder.execute("COMMIT")
    db.call("_work", run_id=run_id)
    assert ids(db, "events") == [3]
