"""A test's handle on one real database."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property

import forms
import psycopg
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb

import pg_retention


class Database:
    def __init__(self, cluster, name, user="postgres", with_planner=True):
        self.cluster, self.name, self.user = cluster, name, user
        self.dsn = cluster.dsn(name, self.user)
        connect = pg_retention.connect if with_planner else psycopg.connect
        self.connection = connect(self.dsn, autocommit=True, row_factory=namedtuple_row)
        self.pid = self.connection.info.backend_pid
        self.is_18 = self.connection.info.server_version >= 180000
        self.notices = []
        self.connection.add_notice_handler(lambda n: self.notices.append(n.message_primary))
        self._others = []

    @classmethod
    @contextmanager
    def created(cls, cluster, name, template="template1", owner="postgres"):
        with forms.superuser_of(cluster) as admin:
            admin.execute(f"CREATE DATABASE {name} TEMPLATE {template} OWNER {owner}")
        database = cls(cluster, name, owner)
        try:
            yield database
        finally:
            database.close()
            with forms.superuser_of(cluster) as admin:
                admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def close(self):
        for other in self._others:
            other.close()
        self.connection.close()

    def session(self, user=None, with_planner=True):
        """Another connection, by default of the database's owner. It is closed with this one."""
        user = user or (self.user if self.user == forms.OWNER else "postgres")
        self._others.append(Database(self.cluster, self.name, user, with_planner))
        return self._others[-1]

    def plain_session(self, user=None):
        """A connection like the application's, which in the managed form has no planner."""
        return self.session(user, with_planner=False)

    @cached_property
    def superuser(self):
        """For set-up that only a superuser can do. Under the extension, this very session."""
        name = forms.superuser_name(self.cluster)
        return self if self.user == name else self.session(name)

    def add_foreign_server(self):
        """Let foreign tables be made with SERVER nowhere."""
        self.superuser.execute(
            "CREATE FOREIGN DATA WRAPPER nowhere;"
            "CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;"
            "GRANT USAGE ON FOREIGN SERVER nowhere TO PUBLIC"
        )

    def rename(self, name):
        """Set application_name, and keep the mark of the managed form's planner at its end."""
        mark = "coalesce(substring(current_setting('application_name') FROM '[+]planner:.*'), '')"
        self.execute(f"SELECT set_config('application_name', %s || {mark}, false)", name)

    def execute(self, statement, *parameters):
        return self.connection.execute(statement, parameters or None)

    def rows(self, statement, *parameters):
        return self.execute(statement, *parameters).fetchall()

    def column(self, statement, *parameters):
        return [row[0] for row in self.rows(statement, *parameters)]

    def value(self, statement, *parameters):
        (value,) = self.column(statement, *parameters)
        return value

    def _invoke(self, verb, routine, leading, named):
        arguments = ["%s"] * len(leading) + [f'"{name}" => %s' for name in named]
        values = [Jsonb(v) if isinstance(v, dict) else v for v in (*leading, *named.values())]
        return self.execute(f"{verb} retention.{routine}({', '.join(arguments)})", *values)

    def select(self, function, /, *leading, **named):
        """SELECT * FROM retention.function(...)."""
        return self._invoke("SELECT * FROM", function, leading, named).fetchall()

    def call(self, procedure, /, **named):
        self._invoke("CALL", procedure, (), named)

    def hold(self, kind, subject_id):
        return self.select("place_hold", kind, str(subject_id), reason="case", actor="legal")[0][0]

    def release(self, hold_id):
        self.select("release_hold", hold_id, reason="closed", actor="legal")

    def plan(self, **named):
        return self.select("plan", **named)

    def purge(self, **named):
        self.call("purge", **{"confirm": True, "actor": "dba", "policy_ref": "v1", **named})

    def planned(self, **named):
        """Rows that the plan would change, by (policy, target, action)."""
        return {
            (r.policy, r.target, r.action): r.affected for r in self.plan(**named) if r.affected
        }

    def audited(self):
        """Rows that the audit says were changed, by (policy, target, action)."""
        totals = self.rows(
            "SELECT policy, target, action, sum(affected)::bigint FROM retention.audit"
            " GROUP BY 1, 2, 3 HAVING sum(affected) > 0"
        )
        return {tuple(row[:3]): row[3] for row in totals}

    def wait_until(self, condition, *parameters, seconds=30):
        deadline = time.monotonic() + seconds
        while not self.value(f"SELECT {condition}", *parameters):
            assert time.monotonic() < deadline, f"still false: {condition}"
            time.sleep(0.005)

    def wait_until_blocked(self, other):
        self.wait_until("cardinality(pg_blocking_pids(%s)) > 0", other.pid)


def in_background(function, *arguments, **named):
    """Start a call on another thread, and return its future."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **named)
    pool.shutdown(wait=False)
    return future
