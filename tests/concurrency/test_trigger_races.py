"""A row becomes covered after its batch has begun, and before the batch's trigger comes for it."""

import pytest
from arena import HELD, LEVELS, OWNERS, PATHS
from retention_planner.purge.cursor import Progress

NOTES = (
    OWNERS
    + """
CREATE TABLE notes (item_id int, user_id int, owner_id int REFERENCES owners ON DELETE CASCADE);
INSERT INTO notes VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4);
CREATE TABLE tallies (user_id int, n int);
INSERT INTO tallies VALUES (1, 0);
SELECT retention.set_subject(t, 'user', 'user_id') FROM unnest('{notes,tallies}'::regclass[]) AS t;
CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Each batch that is watched stops here, for as long as a session has advisory lock 1.
    PERFORM pg_advisory_xact_lock_shared(1) FROM pg_cursors WHERE name LIKE 'pg_retention%';
    DELETE FROM notes WHERE item_id = OLD.id;
    UPDATE tallies SET n = n + 1;
    RETURN NULL;
END $$;
CREATE TRIGGER tidy AFTER DELETE ON items FOR EACH ROW EXECUTE FUNCTION tidy();
"""
)
CHANGES = {
    "inserted": f"INSERT INTO notes VALUES (1, {HELD})",
    "subject_changed": f"UPDATE notes SET user_id = {HELD} WHERE item_id = 1",
    "moved_to_held_owner": "UPDATE notes SET owner_id = 99 WHERE item_id = 1",
    "owner_changed": f"UPDATE owners SET user_id = {HELD} WHERE id = 1",
}


def race(arena, change):
    arena.prepare(PATHS[0], LEVELS[0], NOTES)
    arena.db.execute("SELECT pg_advisory_lock(1)")
    try:
        removal = arena.start_removing()
        assert not removal.done()
        arena.rival.execute(change)
    finally:
        arena.db.execute("SELECT pg_advisory_unlock(1)")
    assert removal.result() is None


@pytest.mark.parametrize("change", CHANGES)
def test_a_row_that_becomes_covered_just_before_a_trigger_takes_it_stays(arena, change):
    race(arena, CHANGES[change])
    assert arena.intact() == set(arena.db.column("SELECT item_id FROM notes")) == {1}


def test_other_work_beside_a_watched_batch_does_not_take_it_back(arena):
    race(arena, f"INSERT INTO notes VALUES (77, {HELD})")
    assert (arena.intact(), arena.db.column("SELECT item_id FROM notes")) == (set(), [77])
    walk = arena.db.value("SELECT progress -> 'rows' FROM retention._policy_state")
    assert Progress(**walk).setbacks == 0
