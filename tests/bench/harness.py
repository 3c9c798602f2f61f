"""Runs contenders in turn, each on a fresh copy, and checks what they leave."""

import itertools
import re
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import forms
import psycopg
from database import Database

# Neither a checkpoint nor a vacuum may fall into one contender's run and miss another's.
SERVER_SETTINGS = {
    "fsync": "on",
    "autovacuum": "off",
    "max_wal_size": "20GB",
    "checkpoint_timeout": "1h",
    "timezone": "UTC",
}
# Often enough to see a batch, and under 2% of a core.
_SAMPLE_SECONDS = 0.02


class WrongResult(Exception):
    pass


class Harness:
    def __init__(self, cluster, say):
        self.cluster, self.say = cluster, say
        self.admin = Database(cluster, "postgres")
        self._names = (f"bench_{n}" for n in itertools.count())
        self._built = {}
        self._expected = {}

    def race(self, contenders, repeats, patience):
        """Return each contender's samples, and the error of each that failed."""
        samples, errors = defaultdict(list), {}
        for turn in range(repeats):
            for contender in contenders if turn % 2 == 0 else reversed(contenders):
                spent = sum(sample["seconds"] for sample in samples[contender.name])
                if contender.name in errors or (patience and spent > patience):
                    continue
                try:
                    sample = self._run(contender)
                except (psycopg.Error, WrongResult) as error:
                    errors[contender.name] = str(error).strip()
                    self.say(f"  {contender.name}: FAILED: {errors[contender.name]}")
                else:
                    samples[contender.name].append(sample)
                    self.say(f"  {contender.name}: {sample['seconds']:.3f} s")
        return {name: runs for name, runs in samples.items() if runs and name not in errors}, errors

    def keep_only(self, starts):
        """Give back the disk of the databases that no later workload needs."""
        needed = {*starts, *(start.data for start in starts)}
        for key in [key for key in self._built if key not in needed]:
            self.admin.execute(f"DROP DATABASE {self._built.pop(key)} WITH (FORCE)")

    def _copy(self, template):
        name = next(self._names)
        self.admin.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
        return name

    def _build(self, template, statements, is_managed=False):
        name = self._copy(template)
        if is_managed:
            forms.keep_log_with(self.cluster)
            forms.install_managed(self.cluster.dsn(name))
        with closing(Database(self.cluster, name)) as db:
            db.execute("SET synchronous_commit = off; SET maintenance_work_mem = '512MB'")
            for statement in statements:
                db.execute(statement)
        return name

    def _prepared(self, start):
        if start not in self._built:
            began = time.perf_counter()
            if start.data not in self._built:
                self._built[start.data] = self._build("template1", start.data)
            common = (
                *(() if start.is_managed else ("CREATE EXTENSION pg_retention CASCADE",)),
                "SELECT retention.configure(actor => 'bench', policy_ref => 'bench')",
            )
            self._built[start] = self._build(
                self._built[start.data], common + start.declarations, start.is_managed
            )
            self.say(f"  (set up in {time.perf_counter() - began:.1f} s)")
        return self._built[start]

    @contextmanager
    def _database_for(self, contender):
        name = self._prepared(contender.start)
        with ExitStack() as stack:
            if contender.needs_copy:
                name = self._copy(name)
                stack.callback(self.admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
                with closing(Database(self.cluster, name)) as db:
                    db.select("resume")
            self.admin.execute("CHECKPOINT")
            # A new connection, as under pg_cron: loading the planner is part of the time.
            yield stack.enter_context(closing(Database(self.cluster, name)))

    def _run(self, contender):
        with self._database_for(contender) as db:
            position = self.admin.value("SELECT pg_current_wal_insert_lsn()::text")
            with _watching(self.cluster, db.name) as peaks:
                began = time.perf_counter()
                work = contender.work
                result = db.execute(work) if isinstance(work, str) else work(db)
                seconds = time.perf_counter() - began
            wal = self.admin.value("SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", position)
            self._check(contender, db, result)
        own = result if isinstance(result, dict) else {}
        return {"seconds": seconds, "wal": int(wal), **peaks, **own}

    def _remaining(self, start, scope):
        """The count and the sum of ids that each table should keep, if "all" or "free" rows go."""
        if (start, scope) not in self._expected:
            with closing(Database(self.cluster, self._prepared(start))) as db:
                self._expected[start, scope] = _tally(db, start.fates, scope)
        return self._expected[start, scope]

    def _check(self, contender, db, result):
        start, kind = contender.start, contender.kind
        if not db.value(start.check):
            raise WrongResult(f"not true afterwards: {start.check}")
        if kind == "call":
            return
        before = _rows(self._remaining(start, "none"))
        expected = self._remaining(start, "all" if kind == "blind" else "free")
        if kind == "plan":
            _same(
                "planned rows", sum(row.affected or 0 for row in result), before - _rows(expected)
            )
            return
        left = _tally(db, start.fates, "none")
        _same(
            "remaining rows", _tally(db, start.fates, "free") if kind == "part" else left, expected
        )
        if kind in ("purge", "part") and start.fates:
            audited = db.value("SELECT coalesce(sum(affected), 0) FROM retention._audit")
            _same("audited rows", audited, before - _rows(left))


def _tally(db, fates, scope):
    # Enough to hash 100,000 holds.
    db.execute("SET work_mem = '256MB'")
    tallies = []
    for fate in fates:
        free = f"({fate.expired}) AND NOT ({fate.held})"
        gone = {"none": "false", "all": fate.expired, "free": free}[scope]
        query = (
            f"SELECT count(*), sum(id) FROM {fate.table} t WHERE {fate.present} AND NOT ({gone})"
        )
        tallies.append(tuple(db.rows(query)[0]))
    return tallies


def _rows(tallies):
    return sum(count for count, _ in tallies)


def _same(what, found, expected):
    if found != expected:
        raise WrongResult(f"{what}: {found}, not {expected}")


@contextmanager
def _watching(cluster, database):
    """Sample the longest transaction and the most private memory of any backend in a database."""
    peaks = {"transaction": 0.0, "memory": 0}
    stop = threading.Event()

    def watch():
        while not stop.wait(_SAMPLE_SECONDS):
            for pid, age in watcher.rows(
                "SELECT pid, extract(epoch FROM clock_timestamp() - xact_start)::float8"
                " FROM pg_stat_activity WHERE datname = %s",
                database,
            ):
                peaks["transaction"] = max(peaks["transaction"], age or 0)
                peaks["memory"] = max(peaks["memory"], _private_bytes(pid))

    with closing(Database(cluster, "postgres")) as watcher:
        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield peaks
        finally:
            stop.set()
            thread.join()


def _private_bytes(pid):
    with suppress(OSError):
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0
