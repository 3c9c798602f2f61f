"""Every way of removing rows against every rival that applies, at each isolation level."""

from dataclasses import dataclass

import pytest
from arena import (
    CASCADE,
    GRANDCHILDREN,
    HELD,
    OLD,
    OWNED,
    OWNERS,
    PATHS,
    child_table,
    every_level,
    every_path,
    hold,
)

EVERY = "delete cascade set_null clear group newest trim"
DELETING = "delete group newest trim"
PARENTS = "cascade set_null link group newest trim"
VERSIONS = "newest trim"

NOTES = child_table("notes", "item_id", "", HELD)
CHILD_POLICY = "SELECT retention.set_delete_policy('c', 'children', clock => 'at', keep => '9d');"


@dataclass(frozen=True)
class Rival:
    """A change after which item 1 must stay."""

    name: str
    paths: str
    change: str
    setup: str = ""
    # The error that the removal may end with, if the change stops the policy.
    stops: str | None = None
    # Rows that a subquery reads are not locked, so an uncommitted change to them counts as later.
    must_commit_first: bool = False

    def setup_for(self, path):
        needs_children = "child" in self.name and not path.tables
        return (CASCADE if needs_children else "") + self.setup


def update(table, assignment, row=1):
    return f"UPDATE {table} SET {assignment} WHERE id = {row}"


RIVALS = [
    Rival("hold_on_row", EVERY, hold(1)),
    Rival("hold_on_child", PARENTS, hold(11)),
    Rival("hold_on_owner", EVERY, hold(31), OWNERS + OWNED),
    Rival(
        "hold_on_table",
        "delete trim",
        "SELECT retention.place_table_hold('items', reason => 'case', actor => 'legal')",
        stops="",
    ),
    Rival("row_made_live", EVERY, update("items", "at = now()")),
    Rival("row_reopened", "delete cascade trim", update("items", "state = 'open'")),
    Rival("row_subject_changed", EVERY, update("items", f"user_id = {HELD}")),
    Rival(
        "row_moved_to_held_owner",
        "delete clear trim",
        update("items", "owner_id = 99"),
        OWNERS + OWNED,
    ),
    Rival("owner_subject_changed", EVERY, update("owners", f"user_id = {HELD}"), OWNERS + OWNED),
    Rival(
        "subject_changed_behind_a_subquery",
        "trim",
        update("owners", f"user_id = {HELD}"),
        OWNERS + "SELECT retention.set_subject('items', 'user',"
        " '(SELECT o.user_id FROM owners AS o WHERE o.id = t.owner_id)');",
        must_commit_first=True,
    ),
    Rival("child_subject_changed", PARENTS, update("children", f"user_id = {HELD}")),
    Rival(
        "child_made_live", "cascade set_null trim", update("children", "at = now()"), CHILD_POLICY
    ),
    Rival("held_child_added", PARENTS, f"INSERT INTO children VALUES (9, 1, {HELD}, {OLD})"),
    Rival(
        "grandchild_subject_changed",
        "cascade trim",
        update("grandchildren", f"user_id = {HELD}"),
        GRANDCHILDREN,
    ),
    Rival(
        "held_grandchild_added",
        "cascade link trim",
        f"INSERT INTO grandchildren VALUES (9, 1, {HELD})",
        GRANDCHILDREN,
    ),
    Rival(
        "reference_added",
        DELETING,
        "INSERT INTO pins VALUES (1)",
        "CREATE TABLE pins (item_id int REFERENCES items);",
    ),
    Rival(
        "keyless_reference_added",
        "delete trim",
        "INSERT INTO pins VALUES (1)",
        "CREATE TABLE pins (item_id int);"
        "SELECT retention.set_link('items', 'pins', 'protect', match => 'c.item_id = p.id');",
    ),
    Rival("member_added", "group", "INSERT INTO items VALUES (9, 'a', 9, 9, now())"),
    Rival("member_added_back_dated", "group", "INSERT INTO items VALUES (9, 'a', 9, 9)"),
    Rival("member_added_beside_children", "group", "INSERT INTO items VALUES (9, 'a', 9, 9)"),
    Rival("member_made_live", "group", update("items", "at = now()", row=2)),
    Rival("member_held", "group", hold(2)),
    Rival("newest_deleted", VERSIONS, "DELETE FROM items WHERE id = 2"),
    Rival("newest_reopened", VERSIONS, update("items", "state = 'open'", row=2)),
    Rival("newest_moved_to_another_key", VERSIONS, update("items", "batch = 'c'", row=2)),
    Rival("policy_lengthened", EVERY, "{longer}", stops=""),
    Rival("policy_paused", EVERY, "SELECT retention.pause('incident', '{{p}}')", stops="paused"),
    Rival("policy_dropped", "delete trim", "SELECT retention.drop_policy('p')", stops="not exist"),
    Rival(
        "subject_declared",
        "delete trim",
        "SELECT retention.set_subject('items', 'user', 'owner_id + 98')",
        stops="",
    ),
    Rival(
        "cascading_key_added",
        "delete cascade set_null group newest trim",
        "ALTER TABLE notes ADD FOREIGN KEY (item_id) REFERENCES items ON DELETE CASCADE",
        NOTES,
    ),
    Rival(
        "set_null_key_added_to_child",
        "cascade trim",
        "ALTER TABLE notes ADD FOREIGN KEY (item_id) REFERENCES children (id) ON DELETE SET NULL",
        NOTES,
    ),
    Rival("owning_key_added", "delete clear trim", OWNED, OWNERS + hold(31)),
    Rival(
        "clock_column_swapped",
        "delete trim",
        "ALTER TABLE items RENAME at TO old_at; ALTER TABLE items RENAME seen TO at",
        f"ALTER TABLE items ADD seen timestamptz DEFAULT {OLD}; {update('items', 'seen = now()')};",
    ),
    Rival(
        "table_swapped",
        EVERY,
        "ALTER TABLE items RENAME TO archive; ALTER TABLE spare RENAME TO items",
        "CREATE TABLE spare (LIKE items INCLUDING ALL); INSERT INTO spare TABLE items;",
        stops="app.items",
    ),
]


def races(is_wanted):
    return [
        pytest.param(path, rival, id=f"{path.name}-{rival.name}")
        for rival in RIVALS
        for path in PATHS
        if path.name in rival.paths.split() and is_wanted(path)
    ]


def begin_change(arena, rival):
    arena.rival.execute("BEGIN; " + rival.change.format(longer=arena.path.policy("2 years")))


def assert_rival_won(arena, rival, error):
    assert error is None or (rival.stops and rival.stops in str(error))
    intact = arena.intact()
    assert 1 in intact
    assert 2 in intact or arena.path.name != "group"
    assert 3 not in intact or rival.stops is not None
    if rival.setup_for(arena.path).startswith(CASCADE) or arena.path.tables:
        assert arena.db.value("SELECT item_id FROM children WHERE id = 1") == 1
    arena.assert_audit_is_exact()


@every_level
@pytest.mark.parametrize(("path", "rival"), races(lambda path: path.name != "trim"))
def test_a_purge_yields_to_a_change_that_commits_under_it(arena, path, rival, level):
    arena.prepare(path, level, rival.setup_for(path))
    begin_change(arena, rival)
    removal = arena.start_removing()
    arena.rival.execute("COMMIT")
    assert_rival_won(arena, rival, removal.result())


@every_level
@pytest.mark.parametrize(("path", "rival"), races(lambda path: path.name == "trim"))
def test_a_trim_yields_to_a_change_that_is_open_or_newer_than_its_snapshot(
    arena, path, rival, level
):
    arena.prepare(path, level, rival.setup_for(path))
    begin_change(arena, rival)
    assert rival.must_commit_first or arena.remove() is None
    arena.remover.execute("BEGIN; SELECT")
    arena.rival.execute("COMMIT")
    if error := arena.remove():
        assert error.sqlstate == "40001" or (rival.stops and rival.stops in str(error))
    arena.remover.execute("COMMIT")
    arena.remover.execute("SET default_transaction_isolation = 'read committed'")
    assert_rival_won(arena, rival, arena.remove())


@every_path
def test_the_contested_row_goes_if_there_is_no_rival(arena, path):
    arena.prepare(path, "read committed")
    assert arena.remove() is None
    assert not arena.intact() & {1, 3}


@every_level
@every_path
def test_the_contested_row_goes_if_the_rival_rolls_back(arena, path, level):
    arena.prepare(path, level)
    arena.rival.execute(f"BEGIN; {hold(1)} {update('items', 'at = now()')}")
    removal = arena.start_removing()
    arena.rival.execute("ROLLBACK")
    assert removal.result() is None
    if path.name == "trim":
        assert arena.remove() is None
    assert not arena.intact() & {1, 3}
    arena.assert_audit_is_exact()


HARMLESS = {
    "row_edited": update("items", "body = 'edited'"),
    "child_edited": update("children", "user_id = 50"),
    "child_added": "INSERT INTO children VALUES (9, 1, 50)",
    "child_moved_in": update("children", "item_id = 1", row=3),
    "child_moved_out": update("children", "item_id = 2"),
    "child_deleted": "DELETE FROM children WHERE id = 1",
}


@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.parametrize("path", PATHS[1:4], ids=lambda path: path.name)
def test_a_change_that_saves_nothing_is_counted_as_it_ends_up(arena, path, change):
    arena.prepare(path, "read committed")
    arena.rival.execute(f"BEGIN; {HARMLESS[change]}")
    removal = arena.start_removing()
    arena.rival.execute("COMMIT")
    assert removal.result() is None
    assert arena.intact() == set()
    assert arena.db.value("SELECT count(item_id) FROM children") == 0
    arena.assert_audit_is_exact()


PARTITIONED = """
ALTER TABLE items RENAME TO old_items;
ALTER TABLE old_items DROP CONSTRAINT items_pkey;
DELETE FROM retention._subject;
CREATE TABLE items (LIKE old_items) PARTITION BY RANGE (at);
ALTER TABLE items ATTACH PARTITION old_items FOR VALUES FROM ('2000-01-01') TO (current_date);
CREATE TABLE new_items PARTITION OF items FOR VALUES FROM (current_date) TO (MAXVALUE);
CREATE TABLE loose (LIKE items);
INSERT INTO loose VALUES (9, 'a', 9, 9, '1999-01-01', 'done', 'payload');
SELECT retention.set_subject('items', 'user', 'user_id');
SELECT retention.place_table_hold('loose', reason => 'case', actor => 'legal');
"""


@pytest.mark.parametrize("path", [PATHS[0], *PATHS[4:7]], ids=lambda path: path.name)
def test_a_row_that_moves_to_a_live_partition_and_a_held_table_that_is_attached_stay(arena, path):
    arena.prepare(path, "read committed", PARTITIONED)
    attach = "ALTER TABLE items ATTACH PARTITION loose FOR VALUES FROM (MINVALUE) TO ('2000-01-01')"
    arena.rival.execute(f"BEGIN; {update('items', 'at = now()')}; {attach}")
    removal = arena.start_removing()
    arena.rival.execute("COMMIT")
    assert removal.result() is None
    assert arena.intact() & {1, 3, 9} == {1, 9}
