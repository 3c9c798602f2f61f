"""Purges and trims into archives, and restores out of them, all at once."""

from contextlib import suppress
from pathlib import Path

from psycopg.errors import LockNotAvailable, ObjectNotInPrerequisiteState

from ..actors import Actor
from . import Part

_POLICIES = ["parcel", "letter", "draft", "shelf"]
_LATEST_RUN = """
SELECT max(run_id) FROM retention.run_policies WHERE policy = %s AND affected > 0
"""
# What went is what came back and what is in the archive now.
_RESTORED = """
SELECT target, subject_id, affected FROM retention.audit WHERE action = 'restore'
"""
_GONE = f"""
SELECT target, CASE target WHEN 'public.stamps' THEN 'cascade' WHEN 'public.labels' THEN 'set_null'
    WHEN 'public.letters' THEN 'clear' ELSE 'delete' END, subject_id, sum(affected)
FROM ({_RESTORED} UNION ALL SELECT target, user_id::text, 1 FROM kept_in('archive')) AS went
GROUP BY 1, 3
UNION ALL
SELECT target, 'restore', subject_id, sum(affected) FROM ({_RESTORED}) AS back GROUP BY 1, 3
"""


class Poster(Actor):
    """The application. It also takes stock, since no moment may show a row twice or not at all."""

    has_planner = False

    def act(self, db):
        db.execute("SELECT post()")
        db.execute("SELECT retention.trim_versions('draft', some_user()::text)")
        if self.random.random() < 0.2:
            db.execute("SELECT put_up_shelf()")
        # A snapshot that is older than its locks would miss a partition that has changed tables.
        db.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        db.execute("LOCK shelves, archive.shelves IN ACCESS SHARE MODE")
        if wrong := db.execute("TABLE misplaced LIMIT 3").fetchall():
            self.findings.append(f"a snapshot had rows not exactly once: {wrong}")
        db.execute("COMMIT")
        self.counts["archives checked"] += 1
        self.dawdle(1)


class Archiver(Actor):
    def act(self, db):
        # A restorer may have paused it.
        with suppress(ObjectNotInPrerequisiteState):
            db.execute(
                "CALL retention.purge(confirm => true, policies => %s, batch_size => %s)",
                [[self.random.choice(_POLICIES)], self.random.choice([None, 15])],
            )
        self.dawdle(0.3)


class Restorer(Actor):
    """There are two, so one can resume a policy or take the same rows while the other works."""

    def act(self, db):
        policy = self.random.choice(_POLICIES)
        which = f"kind => 'user', id => '{self.random.randint(1, 60)}'"
        if self.random.random() < 0.7:
            (run,) = db.execute(_LATEST_RUN, [policy]).fetchone()
            which = f"run_id => {run or 'NULL'}"
        db.execute("SELECT retention.pause('restoring', %s)", [[policy]])
        with suppress(ObjectNotInPrerequisiteState, LockNotAvailable):
            db.execute(
                f"CALL retention.restore(confirm => true, policy => %s, {which},"
                " max_duration => '1 second')",
                [policy],
            )
        _resume(db)
        self.dawdle(1.5)


def _resume(db):
    db.execute("SELECT retention.resume(%s)", [_POLICIES])


PART = Part(
    schema=Path(__file__).with_suffix(".sql").read_text(),
    actors=(Poster, Archiver, Restorer, Restorer),
    victims=("archiver", "archiver", "restorer", "restorer"),
    settle=_resume,
    gone=_GONE,
    violations={"a row is not in its table or its archive exactly once": "TABLE misplaced"},
    counts={
        "rows in archives": "SELECT count(*) FROM kept_in('archive')",
        "rows restored": f"SELECT sum(affected)::bigint FROM ({_RESTORED}) AS back",
        "partitions archived": """
            SELECT count(*) FILTER (WHERE action = 'drop_partition') FROM retention._audit
            WHERE policy = 'shelf'""",
    },
)
