"""What cannot be converted is refused before anything is touched, with the cause and the mend."""

import pytest
from command import run
from converting import BY_AT, WIDER, convert, count, make_events
from database import Database
from running import operator, role

NARROW = "ALTER TABLE events DROP CONSTRAINT events_pkey, ADD PRIMARY KEY (id)"
TRIGGER = (
    "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS '{}';"
    " CREATE TRIGGER t {} EXECUTE FUNCTION f()"
)
CHILD = (
    "CREATE TABLE notes (id bigint {0}, at timestamptz {0},"
    " CONSTRAINT about FOREIGN KEY (id, at) REFERENCES events)"
)


@pytest.fixture(scope="module")
def shared(cluster):
    with Database.created(cluster, "refusals") as database:
        yield database


@pytest.fixture
def db(shared):
    shared.execute(
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC"
    )
    shared.execute("DROP PUBLICATION IF EXISTS feed")
    make_events(shared)
    yield shared
    assert count(shared, "retention._conversion") == 0


@pytest.mark.parametrize(
    ("setup", "options", "said"),
    [
        (NARROW, [], "--widen-key events_pkey"),
        ("", WIDER, 'no unique key to widen named "events_pkey"'),
        (NARROW + " DEFERRABLE", WIDER, "deferrable"),
        (
            NARROW + "; CREATE VIEW v AS SELECT id, body FROM events GROUP BY id",
            WIDER,
            "view public.v",
        ),
        (CHILD.format(""), [], "--drop-key about"),
        (CHILD.format("NOT NULL"), ["--drop-key", "about"], "passes holds on"),
        ("ALTER TABLE events ADD EXCLUDE (id WITH =)", [], "Exclusion constraint"),
        ("ALTER TABLE events ADD CHECK (id > 0) NO INHERIT", [], "NO INHERIT"),
        (
            "CREATE TABLE u (id int PRIMARY KEY);"
            " ALTER TABLE events ADD FOREIGN KEY (user_id) REFERENCES u NOT VALID",
            [],
            "VALIDATE CONSTRAINT",
        ),
        (
            TRIGGER.format(
                "BEGIN NEW.at := now(); RETURN NEW; END", "BEFORE INSERT ON events FOR EACH ROW"
            ),
            [],
            'sets "at" before an INSERT',
        ),
        (
            TRIGGER.format(
                "BEGIN END", "AFTER INSERT ON events REFERENCING NEW TABLE n FOR EACH ROW"
            ),
            [],
            "transition table",
        ),
        ("CREATE MATERIALIZED VIEW m AS TABLE events", [], "materialized view public.m"),
        (
            "CREATE FUNCTION f() RETURNS SETOF events LANGUAGE sql AS 'TABLE events'",
            [],
            "public.f()",
        ),
        ("CREATE RULE r AS ON INSERT TO events DO ALSO NOTIFY x", [], "rule r"),
        ("CREATE TABLE heir () INHERITS (events)", [], "inheritance"),
        ("ALTER TABLE events SET UNLOGGED", [], "unlogged"),
        (
            "CREATE TABLE p (n int) PARTITION BY LIST (n);"
            " CREATE PUBLICATION feed FOR TABLE events, p",
            [],
            "publish_via_partition_root",
        ),
        ("UPDATE events SET at = 'infinity' WHERE id = 1", [], "more than a year ahead"),
        (
            NARROW + "; ALTER TABLE events ALTER at DROP NOT NULL;"
            " UPDATE events SET at = NULL WHERE id = 1",
            WIDER,
            '"at" is NULL',
        ),
        ("ALTER TABLE events RENAME at TO created_at", [], 'Did you mean "created_at"?'),
        ("ALTER TABLE events ALTER at TYPE timestamp", [], "such as --time-zone 'UTC'"),
        (
            "ALTER TABLE events ALTER at DROP DEFAULT, ALTER at TYPE bigint USING id",
            ["--clock-unit", "ms"],
            "1970",
        ),
        ("", ["--every", "5 minutes"], 'cannot partition by "5 minutes"'),
        ("", ["--premake", "0"], "at least 1"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_it_is_refused(db, setup, options, said):
    db.execute(setup or "SELECT")
    assert said in convert(db, *options, status=1).err


def test_the_options_are_checked(db):
    assert "--by is missing" in run(db, "convert", "events", status=1).err
    assert "--keep is missing" in run(db, "convert", "events", "--by", "at", status=1).err
    assert "no unit" in run(db, "convert", "events", "--by", "at", "--keep", "30", status=1).err
    assert "does not exist" in run(db, "convert", "nothing", *BY_AT, status=1).err


def test_only_an_operator_who_owns_all_that_changes_may_convert(db):
    stranger, owner = operator(db), role(db)
    db.execute(f"GRANT {owner.role}, {stranger.role} TO CURRENT_USER")
    db.execute(f"GRANT CREATE ON SCHEMA public TO {owner.role}")
    db.execute(f"GRANT ALL ON events TO {stranger.role}; ALTER TABLE events OWNER TO {owner.role}")
    assert "must be owner" in convert(stranger, status=1).err
    assert "must be owner" in run(stranger, "convert", "events", "--abandon", status=1).err
    assert "grant_access" in convert(owner, status=1).err

    db.execute(f"ALTER TABLE events OWNER TO {stranger.role}; CREATE VIEW theirs AS TABLE events")
    assert "view public.theirs, which another role owns" in convert(stranger, status=1).err
