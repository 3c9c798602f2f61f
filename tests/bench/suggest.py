"""A draft for a database of 1,000 tables, and doctor's search for forgotten ones there."""

from .harness import WrongResult
from .model import Contender, Start, Workload, scaled

# One table in ten is larger than a sample.
_LARGE_ROWS, _SMALL_ROWS = 30_000, 1_000


def _family(number, rows):
    """A parent, and children with a key, with none, and with a type beside the id."""
    parent, series = f"job{number}", f"FROM generate_series(1, {_SMALL_ROWS}) n"
    return f"""
        CREATE TABLE {parent}s AS SELECT n AS id, n % 500 + 1 AS user_id,
            (ARRAY['done', 'failed', 'running'])[n % 3 + 1] AS status, md5(n::text) AS title,
            n || '@example.org' AS contact, now() - n * interval '1 hour' AS created_at,
            now() AS updated_at, 1700000000000 + n AS started_ts, n::bigint AS attempts
        FROM generate_series(1, {rows}) n;
        ALTER TABLE {parent}s ADD PRIMARY KEY (id);
        CREATE TABLE {parent}_steps AS
            SELECT n AS id, n AS {parent}_id, now() AS at, md5(n::text) AS name {series};
        ALTER TABLE {parent}_steps ADD FOREIGN KEY ({parent}_id) REFERENCES {parent}s;
        CREATE TABLE {parent}_bodies AS SELECT n AS {parent}_id, md5(n::text) AS body {series};
        CREATE TABLE notes{number} AS SELECT 'Job{number}' AS about_type, n AS about_id,
            n % 500 + 1 AS author_id, now() AS created_at, md5(n::text) AS body {series};
        CREATE TABLE log{number} AS SELECT 1700000000 + n AS ts, '10.0.0.1' AS origin,
            n % 500 + 1 AS user_id, md5(n::text) AS line FROM generate_series(1, {rows}) n"""


def _drafting(families):
    def run(db):
        confirmed = db.value(
            "SELECT count(*) FROM retention.suggest()"
            " WHERE finding = 'link' AND evidence::text ~ 'sampled values are in'"
        )
        if confirmed != 2 * families or db.notices:
            raise WrongResult(f"{confirmed} children were confirmed; {db.notices}")

    return run


def workloads(scale):
    families = scaled(200, scale)
    start = Start(
        (
            "CREATE TABLE users AS SELECT n AS id FROM generate_series(1, 500) n",
            "ALTER TABLE users ADD PRIMARY KEY (id)",
            *(_family(n, _SMALL_ROWS if n % 4 else _LARGE_ROWS) for n in range(families)),
            "VACUUM (FREEZE, ANALYZE)",
        ),
        (
            "SELECT retention.set_delete_policy('job', 'job0s', clock => 'created_at',"
            " keep => '90 days')",
            "SELECT retention.set_subject('users', 'user', 'id')",
        ),
    )
    works = {
        "suggest": _drafting(families),
        "forgotten tables": "SELECT count(*) FROM retention._examine_forgotten()",
        "inventory": "SELECT count(likely_clock) FROM retention.inventory",
    }
    return [
        Workload(
            "suggest",
            f"A draft for {5 * families:,} tables, which should take under a minute",
            tuple(Contender(name, start, work, "call") for name, work in works.items()),
        )
    ]
