"""Holds as a purge and its audit meet them. pgtap/holds.sql has placing, releasing and ids."""

from outcomes import ago, ids, own_row, purge_as_planned, refused


def events(db, values="(1, 7), (2, 8), (3, NULL)"):
    db.execute(f"""
        CREATE TABLE events (id int, who bigint, whom bigint,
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


def test_a_hold_covers_every_column_of_its_kind(db):
    events(db, values="(1, 7, 8), (2, 8, 7), (3, 8, 8)")
    db.select("set_subject", "events", "user", "whom")
    db.hold("user", 7)
    purge_as_planned(db)
    assert ids(db, "events") == [1, 2]
    assert db.rows("SELECT subject_kind, subject_id FROM retention.audit") == [("user", "8")]


def test_a_subject_can_be_kept_out_of_the_audit(db):
    events(db)
    db.select("set_subject", "events", "user", "who", audit=False)
    db.hold("user", 7)
    purge_as_planned(db)
    assert db.rows("SELECT subject_id, affected FROM retention.audit") == [(None, 2)]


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
