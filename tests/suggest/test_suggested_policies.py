"""Clocks, their units, finished states, and what a period would remove."""

import pytest
from command import run
from drafts import Draft, taken_up

# A row for each of the last 400 days, half a day from any cutoff.
DAYS = "generate_series(1, 400) AS n, LATERAL (SELECT now() - (n - 0.5) * interval '24h') AS d (at)"
EPOCH = "extract(epoch FROM at)"
HEX = f"lpad(to_hex(({EPOCH} * 1000)::bigint), 12, '0')"
ULID = (
    "(SELECT string_agg(substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ',"
    f" ((({EPOCH} * 1000)::bigint >> 5 * s) & 31)::int + 1, 1), '' ORDER BY s DESC)"
    " FROM generate_series(0, 9) AS s) || repeat('7', 16)"
)
CLOCKS = {
    "zoned": ("created_at", "at", None),
    "wall": ("created_at", "at AT TIME ZONE 'UTC'", None),
    "seconds": ("created", f"{EPOCH}::integer", "s"),
    "fraction": ("ts", f"{EPOCH}::float8", "s"),
    "millis": ("lastSeen", f"({EPOCH} * 1e3)::bigint", "ms"),
    "micros": ("zeitpunkt", f"({EPOCH} * 1e6)::bigint", "us"),
    "nanos": ("time", f"({EPOCH} * 1e9)::bigint", "ns"),
    "iso": ("sent_at", "to_json(at) #>> '{}'", "iso8601"),
    "seventh": ("id", f"({HEX} || '7000800000000000' || '0000')::uuid", "uuidv7"),
    "ulids": ("id", ULID, "ulid"),
}


def test_each_kind_of_clock_is_found_and_its_policy_removes_what_the_draft_said(db, tmp_path):
    for table, (column, value, _) in CLOCKS.items():
        db.execute(
            f'CREATE TABLE {table} AS SELECT {value} AS "{column}", 1500000000 + n AS order_id,'
            f" date '1980-01-01' AS birth_date, n AS response_time FROM {DAYS}"
        )
    draft = Draft(db)
    for table, (column, _, unit) in CLOCKS.items():
        policy = draft.policy(table)
        assert (policy["clock"], policy.get("clock_unit"), policy["keep"]) == (
            column,
            unit,
            "? days",
        )
        assert draft.of("policy", table)[0].would_remove == [370, 310, 35]
        assert "Other clocks" not in draft.evidence("policy", table)
    file = tmp_path / "draft.toml"
    file.write_text(taken_up(run(db, "suggest").out, "[policy."))
    run(db, "apply", file, "--confirm", "--count-seconds", 0)
    assert db.planned() == {(table, f"public.{table}", "delete"): 310 for table in CLOCKS}


def test_numbers_and_ids_that_are_no_times_make_no_clock(db):
    db.execute(f"""
        CREATE TABLE things AS SELECT gen_random_uuid() AS id, n AS start_time,
            n * 5000000 AS weight,
            1600000000 + n AS file_size, 'soon' AS due_at FROM {DAYS};
        CREATE TABLE days AS SELECT to_char(at, 'YYYYMMDD')::int AS day FROM {DAYS};
        CREATE TABLE mixed AS
            SELECT ({EPOCH} * CASE WHEN n > 100 THEN 1000 ELSE 1 END)::bigint AS ts FROM {DAYS}""")
    draft = Draft(db)
    assert draft.policy("things") is None
    assert draft.policy("days")["clock_unit"] == "yyyymmdd"
    assert draft.policy("mixed")["clock_unit"] == "ms"
    assert "100 are in s, and would stay" in draft.evidence("policy", "mixed")


LIKELIEST = {
    "updated_at timestamptz, created_at timestamptz": "created_at",
    "created_at timestamptz, last_seen bigint": "last_seen",
    "ip text, last_seen bigint UNIQUE, user_id bigint": "last_seen",
    "created_at timestamptz, expires_at timestamptz NOT NULL": "expires_at",
    "created_at timestamptz, expire_at timestamptz": "created_at",
    "shipped_on date, billed_on date UNIQUE": "billed_on",
    "expires_at timestamptz": "expires_at",
    "date_of_birth date, seen_count bigint, created_by bigint, timeout_ms bigint": None,
}


def test_the_likely_clock_comes_from_the_catalog_alone_and_agrees_with_the_draft(db):
    for number, columns in enumerate(LIKELIEST):
        db.execute(f"CREATE TABLE t{number} ({columns})")
    draft = Draft(db)
    likely = dict(
        db.rows(
            "SELECT rel::regclass::text, clock FROM retention._likely_clocks("
            "ARRAY(SELECT relid FROM pg_stat_user_tables WHERE schemaname = 'public'))"
        )
    )
    for number, expected in enumerate(LIKELIEST.values()):
        policy = draft.policy(f"t{number}") or {}
        assert policy.get("clock", policy.get("expires_at")) == likely.get(f"t{number}") == expected
    assert draft.policy("t1")["clock_unit"] == "?"
    assert draft.policy("t3") == {"type": "delete", "expires_at": "expires_at"}


def test_only_finished_rows_are_counted_and_drafted(db):
    db.execute(f"""
        CREATE TYPE phase AS ENUM ('queued', 'Succeeded', 'Cancelled');
        CREATE TABLE jobs AS
            SELECT at, (ARRAY['done', 'FAILED', 'running', 'not_done'])[n % 4 + 1] AS status
            FROM {DAYS};
        CREATE TABLE typed (at timestamptz, state phase);
        CREATE TABLE checked (at timestamptz, state text CHECK (state IN ('open', 'closed')));
        CREATE TABLE flagged (at timestamptz, "isDone" boolean);
        CREATE TABLE numbered AS SELECT at, n % 3 AS status FROM {DAYS}""")
    draft = Draft(db)
    assert draft.policy("jobs")["only_if"] == "t.status IN ('FAILED', 'done')"
    assert draft.of("policy", "jobs")[0].would_remove == [185, 155, 17]
    assert draft.policy("typed")["only_if"] == "t.state IN ('Cancelled', 'Succeeded')"
    assert draft.policy("checked")["only_if"] == "t.state IN ('closed')"
    assert draft.policy("flagged")["only_if"] == 't."isDone"'
    assert "only_if" not in draft.policy("numbered")
    assert "add only_if" in draft.evidence("policy", "numbered")


def test_a_large_partitioned_table_comes_first_and_is_estimated_from_a_sample(db):
    db.execute("""
        CREATE TABLE a_small (at timestamptz);
        CREATE TABLE lines (created_at timestamptz, at timestamptz, body text)
            PARTITION BY RANGE (at);
        CREATE TABLE lines_rest PARTITION OF lines DEFAULT;
        INSERT INTO lines SELECT now(), now() - n * interval '10 minutes', repeat('x', 200)
        FROM generate_series(1, 60000) AS n;
        ANALYZE lines""")
    read = "SELECT seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'lines_rest'"
    with db.connection.transaction():
        before, draft = db.value(read), Draft(db)
        assert 0 < db.value(read) - before < 30000
    assert [row.target for row in draft.of("table")] == ["public.lines", "public.a_small"]
    assert draft.policy("lines") == {"type": "partition", "keep": "? days"}
    assert draft.of("policy", "lines")[0].would_remove == pytest.approx(
        [55680, 47040, 7440], abs=6000
    )
    assert "30 days would remove about" in draft.evidence("policy", "lines")


def test_what_has_a_policy_gets_no_second_and_no_name_is_used_twice(db):
    db.execute("CREATE TABLE a (at timestamptz); CREATE TABLE b (at timestamptz)")
    db.select("set_delete_policy", "b", "a", clock="at", keep="1 day")
    draft = Draft(db)
    assert [row.arguments["name"] for row in draft.of("policy")] == ["b_2"]
    assert 'It has the policy "b"' in draft.evidence("table", "a")


def test_a_column_that_no_row_has_set_is_no_clock_unless_it_marks_deletions(db):
    for table, column in (("jobs", "scheduled_at"), ("posts", "deleted_at")):
        db.execute(f"CREATE TABLE {table} AS SELECT n, NULL::timestamptz AS {column} FROM {DAYS}")
    draft = Draft(db)
    assert (draft.policy("jobs"), draft.policy("posts")["clock"]) == (None, "deleted_at")
