"""Whatever goes wrong, no row content reaches a record, a message or a log."""

import psycopg
import pytest
from arena import LEVELS, PATHS

MARKER = "s3cr3t"
DELETE, CASCADE, SET_NULL, _, CLEAR, GROUP, NEWEST, TRIM = PATHS

PLANT = f"""
ALTER TABLE items ADD note text;
UPDATE items SET body = '{MARKER}' || id, note = '{MARKER}';
CREATE TABLE copies (body text);
"""
_FIELDS = [name for name in dir(psycopg.errors.Diagnostic) if not name.startswith("_")]


def trigger(body, when="BEFORE", table="items", kind=""):
    timing = "DEFERRABLE INITIALLY DEFERRED" if kind else ""
    return f"""
    CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE secret text := '{MARKER[:3]}' || '{MARKER[3:]}';
    BEGIN {body}; RETURN NULL; END $$;
    CREATE {kind} TRIGGER t {when} DELETE OR UPDATE ON {table} {timing}
    FOR EACH ROW EXECUTE FUNCTION on_{table}();
    """


def raising(sqlstate):
    fields = ["MESSAGE", "DETAIL", "HINT", "COLUMN", "CONSTRAINT", "DATATYPE", "TABLE", "SCHEMA"]
    return f"RAISE SQLSTATE '{sqlstate}' USING " + ", ".join(f"{f} = secret" for f in fields)


def subject(expression):
    return f"SELECT retention.set_subject('items', 'user', $${expression}$$);"


DEFERRED_KEY = "ALTER TABLE copies ADD FOREIGN KEY (body) REFERENCES known INITIALLY DEFERRED;"
KNOWN = "CREATE TABLE known (body text PRIMARY KEY);"
# One for each way in which the engine treats an error: stored, broken, tried again, or its own.
SQLSTATES = "P0001 P0004 22023 42501 0A000 55000 54000 53100 XX000 57014 57P01 RT099 RT004 RT007"
RETRIED = "55P03 40001 40P01 RT002 RT003 RT006"

FAULTS = {
    **{f"raise_{code}": (DELETE, trigger(raising(code))) for code in SQLSTATES.split()},
    **{f"retry_{code}": (DELETE, trigger(raising(code))) for code in RETRIED.split()},
    **{f"raise_in_{p.name}": (p, trigger(raising("P0001"))) for p in (CLEAR, GROUP, NEWEST, TRIM)},
    **{
        f"raise_under_{path.name}": (path, trigger(raising("P0001"), table="children"))
        for path in (CASCADE, SET_NULL)
    },
    "cancel_in_trim": (TRIM, trigger(raising("57014"))),
    "after_trigger": (DELETE, trigger(raising("P0001"), "AFTER")),
    "deferred_trigger": (DELETE, trigger(raising("P0001"), "AFTER", kind="CONSTRAINT")),
    "assert": (DELETE, trigger("ASSERT false, secret")),
    "dynamic_sql": (DELETE, trigger("EXECUTE 'SELECT FROM ' || secret")),
    "cancelled_dynamic_sql": (
        DELETE,
        trigger("EXECUTE 'SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(9) -- ' || secret"),
    ),
    "cast_in_subject": (DELETE, subject("t.body::int")),
    "cast_to_json": (GROUP, subject("(t.body::jsonb ->> 'id')::int")),
    "cast_to_regclass": (NEWEST, subject("t.body::regclass::oid::bigint")),
    "cast_in_trim": (TRIM, subject("t.body::date - date '2000-01-01'")),
    "cast_in_link": (
        DELETE,
        "INSERT INTO copies SELECT body FROM items; SELECT retention.set_link("
        "'items', 'copies', 'protect', match => 'c.body::int = p.id');",
    ),
    "check": (CLEAR, "ALTER TABLE items ADD CHECK (body IS NOT NULL);"),
    "unique": (CLEAR, "CREATE UNIQUE INDEX ON items (note) WHERE body IS NULL;"),
    "deferred_exclusion": (
        CLEAR,
        "ALTER TABLE items ADD EXCLUDE (note WITH =) WHERE (body IS NULL) INITIALLY DEFERRED;",
    ),
    "index_expression": (CLEAR, "CREATE INDEX ON items ((note::int)) WHERE body IS NULL;"),
    "check_under_set_null": (
        SET_NULL,
        f"ALTER TABLE children ADD note text DEFAULT '{MARKER}', ADD CHECK (item_id IS NOT NULL);",
    ),
    "ignored_key": (
        DELETE,
        "ALTER TABLE items ADD UNIQUE (body); INSERT INTO copies SELECT body FROM items;"
        "ALTER TABLE copies ADD FOREIGN KEY (body) REFERENCES items (body) INITIALLY DEFERRED;"
        "SELECT retention.set_link('items', 'copies', 'ignore', approval => 'test');",
    ),
    "deferred_key_behind_a_veto": (
        DELETE,
        KNOWN + DEFERRED_KEY + trigger("INSERT INTO copies VALUES (OLD.body)"),
    ),
}
# These faults do not arise for every row, and the other rows go.
PARTLY_SPOILT = {
    "raise_under_cascade": {1, 3},
    "raise_under_set_null": {1, 3},
    "check_under_set_null": {1, 3},
    "unique": {2, 3, 4},
    "deferred_exclusion": {2, 3, 4},
}


def fields_of(diagnostic):
    return str([getattr(diagnostic, name) for name in _FIELDS])


def answer(session, statement):
    try:
        return str(session.rows(statement))
    except psycopg.DatabaseError as error:
        return fields_of(error.diag)


def everything_recorded(db):
    relations = db.column(
        "SELECT oid::regclass::text FROM pg_class"
        " WHERE relnamespace = 'retention'::regnamespace AND relkind IN ('r', 'v')"
    )
    return {name: answer(db, f"SELECT r::text FROM {name} AS r") for name in relations}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_shows_no_row_content_anywhere(arena, fault):
    path, setup = FAULTS[fault]
    arena.prepare(path, LEVELS[0], PLANT + setup)
    cluster, remover = arena.db.cluster, arena.remover
    logged_before = cluster.log.stat().st_size
    notices = []

    def listen(notice):
        notices.append(fields_of(notice))

    remover.connection.add_notice_handler(listen)
    try:
        error = arena.remove()
        seen = {
            "error": error and fields_of(error.diag),
            "last_run": answer(remover, "SELECT retention.last_run()"),
            "plan": answer(remover, "SELECT * FROM retention.plan()"),
            "notices": notices,
            "server log": cluster.log.read_bytes()[logged_before:],
            "system log": [log.read_text() for log in cluster.root.rglob("pg_retention-*.jsonl")],
            **everything_recorded(arena.db),
        }
    finally:
        remover.connection.remove_notice_handler(listen)
    assert error or (fault.startswith("retry") and "deferred" in seen["last_run"])
    assert {place: text for place, text in seen.items() if MARKER in str(text)} == {}
    assert arena.intact() == PARTLY_SPOILT.get(fault, {1, 2, 3, 4})


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name)
def test_a_removal_records_no_row_content(arena, path):
    arena.prepare(path, LEVELS[0], PLANT)
    assert arena.remove() is None
    arena.db.select("_write_queued_log")
    logs = [log.read_text() for log in arena.db.cluster.root.rglob("pg_retention-*.jsonl")]
    assert logs and arena.db.audited()
    assert MARKER not in str([logs, arena.remover.notices, everything_recorded(arena.db)])


LINES = f"""
CREATE TABLE lines (at timestamptz, body text) PARTITION BY RANGE (at);
CREATE TABLE rest PARTITION OF lines DEFAULT;
CREATE TABLE old PARTITION OF lines FOR VALUES FROM ('2000-01-01') TO ('2001-01-01');
INSERT INTO lines VALUES ('2000-06-01', '{MARKER}');
SELECT retention.set_partition_policy('line', 'lines', '30 days', premake => 1);
"""
# A new partition repeats its latest sibling's key, which the rows that move into it break.
UNMOVABLE = f"""
DO $$ BEGIN EXECUTE (
    SELECT format('DROP TABLE %s; ALTER TABLE %s ADD PRIMARY KEY (body)', max(name), min(name))
    FROM pg_partition_tree('lines'), CAST(relid AS text) AS name WHERE name LIKE 'lines_p%');
END $$;
INSERT INTO lines SELECT date_trunc('month', now(), 'UTC') + interval '35 days', '{MARKER}'
FROM generate_series(1, 2);
"""


@pytest.mark.parametrize(
    ("setup", "call"),
    [
        (
            "SELECT retention.set_subject('lines', 'user', 't.body::int')",
            "purge(confirm => true, actor => 'dba', policy_ref => 'v1')",
        ),
        (UNMOVABLE, "create_partitions()"),
    ],
    ids=["drop", "move"],
)
def test_an_error_in_a_rotation_shows_no_row_content(db, setup, call):
    db.execute(LINES + setup)
    logged_before = db.cluster.log.stat().st_size
    with pytest.raises(psycopg.DatabaseError, match=r"22P02|23505") as raised:
        db.execute(f"CALL retention.{call}")
    seen = [
        fields_of(raised.value.diag),
        answer(db, "SELECT * FROM retention.plan()"),
        everything_recorded(db),
        db.notices,
        db.cluster.log.read_bytes()[logged_before:],
    ]
    assert MARKER not in str(seen)
