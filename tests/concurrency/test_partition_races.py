"""A partition drop and a move from the default partition, against each rival."""

import pytest
from arena import HELD, OWNERS, Arena, Path, every_level, hold
from database import Database, in_background
from partitioned import (
    add_lines,
    add_month,
    exists,
    make_lines,
    month,
    partition_of_month,
    users_left,
)

LINES = f"""
CREATE TABLE lines (id int, user_id int, owner_id int, at timestamptz, UNIQUE (id, at))
    PARTITION BY RANGE (at);
CREATE TABLE old PARTITION OF lines FOR VALUES FROM ({month(-3)}) TO ({month(-2)});
CREATE TABLE rest PARTITION OF lines DEFAULT;
INSERT INTO lines VALUES (1, 1, 1, {month(-3)}), (3, 3, 3, {month(-3)});
SELECT retention.set_subject('lines', 'user', 'user_id');
"""
OWNED = (
    f"{OWNERS} ALTER TABLE lines ADD FOREIGN KEY (owner_id) REFERENCES owners ON DELETE CASCADE;"
)
NOTES = """
CREATE TABLE notes (line_id int, at timestamptz, user_id int);
SELECT retention.set_subject('notes', 'user', 'user_id');
"""
KEY = "ALTER TABLE notes ADD FOREIGN KEY (line_id, at) REFERENCES lines (id, at) {};"
CASCADE = KEY.format("ON DELETE CASCADE")
LINK = "SELECT retention.set_link('lines', 'notes', 'protect', match => 'c.line_id = p.id');"
NOTE = f"INSERT INTO notes SELECT id, at, {HELD} FROM lines WHERE id = 1;"
VETO = """
CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN RETURN CASE WHEN OLD.id <> 1 THEN OLD END; END';
CREATE TRIGGER veto BEFORE DELETE ON lines FOR EACH ROW EXECUTE FUNCTION veto()
"""
DETACH = "ALTER TABLE lines DETACH PARTITION old;"


def table_hold(table):
    return f"SELECT retention.place_table_hold('{table}', reason => 'case', actor => 'legal')"


class Rotation(Path):
    def policy(self, keep="30 days"):
        return f"SELECT retention.set_partition_policy('p', 'lines', '{keep}', premake => 1);"


ROTATION = Rotation("rotation", tables=LINES)

# Each has a set-up, a change after which line 1 must stay, and the lines that are left in the end.
DROP_RIVALS = {
    "hold_on_row": ("", hold(1), [1]),
    "hold_on_owner": (OWNED, hold(31), [1]),
    "hold_on_partition": ("", table_hold("old"), [1, 3]),
    "row_made_live": ("", "UPDATE lines SET at = now() WHERE id = 1", [1]),
    "row_subject_changed": ("", f"UPDATE lines SET user_id = {HELD} WHERE id = 1", [1]),
    "held_row_added": (
        "DELETE FROM lines WHERE id = 1;",
        f"INSERT INTO lines VALUES (1, {HELD}, 1, {month(-3)})",
        [1],
    ),
    "owner_subject_changed": (OWNED, f"UPDATE owners SET user_id = {HELD} WHERE id = 1", [1]),
    "reference_added": (NOTES + KEY.format(""), NOTE, [1]),
    "deferred_reference_added": (NOTES + KEY.format("INITIALLY DEFERRED"), NOTE, [1]),
    "held_child_added": (NOTES + CASCADE, NOTE, [1]),
    "keyless_reference_added": (NOTES + LINK, "INSERT INTO notes VALUES (1)", [1]),
    "policy_lengthened": ("", ROTATION.policy("2 years"), [1, 3]),
    "policy_paused": ("", "SELECT retention.pause('incident', '{p}')", [1, 3]),
    "policy_dropped": ("", "SELECT retention.drop_policy('p')", [1, 3]),
    "subject_declared": (
        "",
        "SELECT retention.set_subject('lines', 'user', 'owner_id + 98')",
        [1, 3],
    ),
    "cascading_key_added": (NOTES + NOTE, CASCADE, [1]),
    "trigger_added": ("", VETO, [1]),
    "partition_detached": ("", DETACH, [1, 3]),
    "partition_widened": (
        "",
        f"{DETACH} ALTER TABLE lines ATTACH PARTITION old"
        f" FOR VALUES FROM ({month(-3)}) TO ({month(0)})",
        [1, 3],
    ),
    "table_renamed": ("", "LOCK lines; ALTER TABLE lines RENAME TO archive", [1, 3]),
}


@pytest.fixture(scope="module")
def patient(cluster):
    """An arena in which rotation waits for the parent, so that a rival can commit at that point."""
    with Database.created(cluster, "partition_arena") as db:
        db.execute(
            "CREATE OR REPLACE FUNCTION retention._partition_lock_wait() RETURNS interval"
            " LANGUAGE sql IMMUTABLE AS $$ SELECT interval '30 seconds' $$"
        )
        yield Arena(db)


def lines_left(db):
    tables = [table for table in ("lines", "old") if exists(db, table)]
    return db.column(" UNION ".join(f"SELECT id FROM {table}" for table in tables) + " ORDER BY 1")


@every_level
@pytest.mark.parametrize("rival", DROP_RIVALS)
def test_a_drop_yields_to_a_change_that_commits_under_it(patient, rival, level):
    setup, change, left = DROP_RIVALS[rival]
    patient.prepare(ROTATION, level, setup)
    patient.rival.execute(f"BEGIN; {change}")
    removal = patient.start_removing()
    assert not removal.done()
    patient.rival.execute("COMMIT")
    error = removal.result()

    assert error is None or left == [1, 3]
    assert lines_left(patient.db) == left
    assert sum(patient.db.audited().values()) == 2 - len(left)


@pytest.mark.parametrize("rival", DROP_RIVALS)
def test_a_drop_of_several_partitions_yields_too(patient, rival):
    setup, change, left = DROP_RIVALS[rival]
    older = f"CREATE TABLE older PARTITION OF lines FOR VALUES FROM (MINVALUE) TO ({month(-3)});"
    patient.prepare(ROTATION, "read committed", older + setup)
    patient.rival.execute(f"BEGIN; {change}")
    removal = patient.start_removing()
    patient.rival.execute("COMMIT")
    assert removal.result() is None or left == [1, 3]
    assert lines_left(patient.db) == left


@every_level
@pytest.mark.parametrize("rival", ["partition_detached", "partition_widened", "table_renamed"])
def test_a_drop_checks_the_attachment_again_once_it_has_its_lock(patient, rival, level):
    patient.prepare(ROTATION, level)
    patient.rival.execute("BEGIN; LOCK old IN ROW EXCLUSIVE MODE")
    removal = patient.start_removing()
    patient.rival.execute(f"{DROP_RIVALS[rival][1]}; COMMIT")
    removal.result()
    assert lines_left(patient.db) == [1, 3]


@every_level
def test_the_partition_goes_whole_if_the_rival_rolls_back(patient, level):
    patient.prepare(ROTATION, level, OWNED)
    patient.rival.execute(f"BEGIN; {hold(1)}")
    removal = patient.start_removing()
    patient.rival.execute("ROLLBACK")
    assert removal.result() is None
    assert patient.db.audited() == {("p", "app.lines", "drop_partition"): 2}


@every_level
@pytest.mark.parametrize("change", [DETACH, "UPDATE lines SET at = now() WHERE id = 3"])
def test_deleting_around_a_held_row_yields_too(patient, change, level):
    patient.prepare(ROTATION, level, hold(1))
    # The gate stops the run between its verdict on the partition and its first batch.
    blocker = patient.db.session()
    blocker.execute("BEGIN; LOCK app.old IN ROW EXCLUSIVE MODE")
    removal = patient.start_removing()
    patient.rival.execute("BEGIN")
    placing = in_background(patient.rival.execute, hold(77))
    patient.db.wait_until_blocked(patient.rival)
    blocker.close()
    placing.result()
    patient.rival.execute(change)
    patient.rival.execute("COMMIT")
    assert removal.result() is None
    assert lines_left(patient.db) == [1, 3]


@every_level
def test_an_emptied_partition_stays_if_a_row_arrives_before_its_drop(patient, level):
    patient.prepare(ROTATION, level, f"{NOTES} {CASCADE} INSERT INTO notes SELECT id, at FROM old;")
    patient.rival.execute("BEGIN; LOCK ONLY lines IN ACCESS SHARE MODE")
    removal = patient.start_removing()
    assert lines_left(patient.rival) == []
    patient.rival.execute(f"INSERT INTO lines VALUES (1, {HELD}, 1, {month(-3)}); COMMIT")
    assert removal.result() is None
    assert lines_left(patient.db) == [1]


# Each has a set-up, a change, and the lines that end up in the new partition if it can be made.
MOVE_RIVALS = {
    "hold_on_row": ("", hold(1), [1, 2]),
    "hold_on_default": ("", table_hold("rest"), None),
    "row_added": ("", f"INSERT INTO lines VALUES (4, 4, 4, {month(1)})", [1, 2, 4]),
    "row_changed_period": ("", f"UPDATE lines SET at = {month(9)} WHERE id = 2", [1]),
    "row_subject_changed": ("", f"UPDATE lines SET user_id = {HELD} WHERE id = 1", [1, 2]),
    "child_added": (NOTES + CASCADE, NOTE, None),
    "policy_lengthened": ("", ROTATION.policy("2 years"), [1, 2]),
    "policy_paused": ("", "SELECT retention.pause('incident')", [1, 2]),
    "cascading_key_added": (NOTES, NOTE + CASCADE, None),
    "trigger_added": ("", VETO, None),
    "column_added": ("", "ALTER TABLE lines ADD extra int DEFAULT 7", [1, 2]),
}


@every_level
@pytest.mark.parametrize("rival", MOVE_RIVALS)
def test_a_move_loses_nothing_to_a_change_that_commits_under_it(patient, rival, level):
    setup, change, moved = MOVE_RIVALS[rival]
    db = patient.db
    patient.prepare(ROTATION, level, setup)
    new = partition_of_month(db, 1)
    db.execute(f"""
        DELETE FROM lines; ALTER TABLE lines DETACH PARTITION {new}; DROP TABLE {new};
        INSERT INTO lines VALUES (1, 1, 1, {month(1)}), (2, 2, 2, {month(1)})
    """)
    patient.rival.execute(f"BEGIN; {change}")
    tables = [table for table in ("lines", "notes") if exists(db, table)]
    expected = [patient.rival.rows(f"TABLE {table} ORDER BY 1") for table in tables]

    creation = in_background(patient.remover.call, "create_partitions")
    assert patient.comes_to_wait(patient.remover, creation)
    patient.rival.execute("COMMIT")

    assert ("cannot leave" in str(creation.exception())) if not moved else not creation.result()
    assert [db.rows(f"TABLE {table} ORDER BY 1") for table in tables] == expected
    assert (db.column(f"SELECT id FROM {new} ORDER BY 1") if exists(db, new) else None) == moved


@every_level
def test_a_first_row_that_reaches_the_default_partition_during_creation_is_moved(patient, level):
    db = patient.db
    patient.prepare(ROTATION, level)
    new = partition_of_month(db, 1)
    db.execute(f"DROP TABLE {new}")
    patient.rival.execute(f"BEGIN; INSERT INTO lines VALUES (4, 4, 4, {month(1)})")
    creation = in_background(patient.remover.call, "create_partitions")
    assert patient.comes_to_wait(patient.remover, creation)
    patient.rival.execute("COMMIT")
    creation.result()
    assert users_left(db, new) == [4]


class SlowCount:
    """A purge of one old row, whose count stops at a turnstile."""

    def __init__(self, db):
        self.db, self.purger, self.application = db, db.session(), db.session()
        make_lines(db)
        add_month(db, -3)
        add_lines(db, -3, [1])
        db.execute("""
            CREATE FUNCTION turnstile(id int) RETURNS int STABLE LANGUAGE plpgsql AS $$
            BEGIN
                PERFORM pg_advisory_lock_shared(42), pg_advisory_unlock_shared(42);
                RETURN id;
            END $$;
            SELECT retention.set_subject('lines', 'user', 'turnstile(user_id)'),
                retention.set_partition_policy('line', 'lines', keep => '14 days'),
                retention.configure(lock_timeout => '30 seconds'), pg_advisory_lock(42)
        """)
        self.purging = in_background(self.purger.purge)
        db.wait_until_blocked(self.purger)

    def meet_an_update_that_cannot_prune(self):
        self.db.wait_until_blocked(self.purger)
        update = in_background(self.application.execute, "UPDATE lines SET body = '' WHERE id = 0")
        self.db.wait_until_blocked(self.application)
        self.db.execute("SELECT pg_advisory_unlock(42), pg_advisory_lock(42)")
        update.result()

    def finish(self):
        self.db.execute("SELECT pg_advisory_unlock(42)")
        self.purging.result()
        assert not exists(self.db, "lines_ago3")
        return self.db.audited()


def test_readers_and_current_writers_go_on_while_a_partition_is_counted(db):
    count = SlowCount(db)
    count.application.execute("SET lock_timeout = '1ms'")
    add_lines(count.application, 0, [5])
    assert users_left(count.application) == [1, 5]
    assert count.finish() == {("line", "public.lines", "drop_partition"): 1}


def test_a_partition_that_the_application_keeps_needing_is_emptied_in_batches(db):
    count = SlowCount(db)
    for _ in range(5):
        count.meet_an_update_that_cannot_prune()
    assert count.finish() == {("line", "public.lines", "delete"): 1}
