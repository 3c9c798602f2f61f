"""What must be true after a soak. Each query lists the exceptions."""

import re

_BY_USER = """(
    SELECT target, action, CASE WHEN action <> 'trigger' THEN was ->> 'user_id' END, count(*)
    FROM gone GROUP BY 1, 2, 3
    UNION ALL
    SELECT 'public.lines', 'delete', user_id::text, count(*) FROM supplied_lines AS s
    WHERE NOT EXISTS (SELECT FROM lines WHERE id = s.id) GROUP BY 3
    UNION ALL
    SELECT target, CASE target WHEN 'public.posts' THEN 'clear' ELSE 'delete' END,
        member_id::text, count(*) FROM erased GROUP BY 1, 2, 3
    UNION ALL
    SELECT 'public.' || target, CASE target WHEN 'goods' THEN 'cascade' ELSE 'delete' END,
        user_id::text, sum(change)
    FROM (
        TABLE ledger UNION ALL SELECT 'visits', user_id, -1 FROM visits
        UNION ALL SELECT 'baskets', NULL, -1 FROM baskets
        UNION ALL SELECT 'goods', NULL, -1 FROM goods
    ) AS entries GROUP BY 1, 2, 3 HAVING sum(change) <> 0)"""
_BY_SUBJECT = """
    SELECT target, replace(action, 'drop_partition', 'delete'), subject_id, sum(affected)
    FROM retention.audit WHERE affected > 0 GROUP BY 1, 2, 3"""
_REMOVED_ITEMS = """
    SELECT (was -> 'id')::bigint FROM gone WHERE target = 'public.items' AND action = 'delete'"""

_VIOLATIONS = {
    "a row that a writer had saved was lost": ("TABLE promised EXCEPT SELECT part, id FROM intact"),
    "a row that is always held was lost": (
        "SELECT * FROM gone WHERE '0' IN (was ->> 'user_id', was ->> 'owner_id')"
    ),
    "an unexpired row was lost": """
        SELECT * FROM gone WHERE target <> 'public.versions' AND (was ->> 'created_at')::timestamptz
            > now() - CASE action WHEN 'clear' THEN interval '7 days' ELSE '30 days' END""",
    "one of the newest versions was lost": """
        SELECT * FROM gone WHERE target = 'public.versions' AND 3 > (
            SELECT count(*) FROM (
                SELECT FROM versions WHERE app = (was -> 'app')::int AND id > (was -> 'id')::bigint
                LIMIT 3) AS newer)""",
    # Ids and ticks share a sequence. A row inserted after its group was deleted starts a new one.
    "a group was torn": """
        WITH removed AS (
            SELECT (was -> 'operation')::bigint AS operation, (was -> 'id')::bigint AS id, tick, xid
            FROM gone WHERE target = 'public.events')
        SELECT r.operation, member.id FROM removed AS r JOIN (
            SELECT operation, id, xid FROM removed UNION ALL SELECT operation, id, NULL FROM events
        ) AS member USING (operation)
        WHERE member.id < r.tick AND member.xid IS DISTINCT FROM r.xid AND NOT EXISTS (
            SELECT FROM removed AS e WHERE e.id = member.id AND e.tick < r.tick)""",
    "a member was erased who had not asked, had withdrawn or was held": """
        SELECT * FROM erased WHERE member_id::text NOT IN (
            SELECT subject_id FROM retention.erasures WHERE state <> 'cancelled'
            EXCEPT SELECT subject_id FROM retention.holds WHERE kind = 'member')""",
    "a row under a minimum was lost": (
        "SELECT * FROM erased WHERE created_at > now() - interval '20 days'"
    ),
    "a post that was to be cleared was deleted": (
        "SELECT id FROM enrolled WHERE target = 'public.posts' EXCEPT SELECT id FROM posts"
    ),
    "a request is in the wrong state": """
        SELECT * FROM retention.erasures WHERE state <> 'cancelled' AND state <> CASE
            WHEN subject_id IN (SELECT subject_id FROM retention.holds WHERE kind = 'member'
                UNION SELECT member_id::text FROM bills) THEN 'blocked'
            WHEN subject_id NOT IN (SELECT id::text FROM members) THEN 'done' ELSE 'neither' END""",
    "a removed row is not in the archive exactly once": (
        f"({_REMOVED_ITEMS} EXCEPT ALL SELECT id FROM archive.items)"
        f" UNION ALL (SELECT id FROM archive.items EXCEPT ALL {_REMOVED_ITEMS})"
    ),
    "the log does not bear out the audit": (
        "SELECT * FROM retention.verify_audit() WHERE problem <> 'orphan'"
    ),
    "a policy failed": "SELECT * FROM retention.run_policies WHERE outcome IN ('failed', 'broken')",
    "a last, undisturbed purge left work": (
        # The plan does not foresee the pings whose trigger would take a held note.
        """SELECT * FROM retention.plan() WHERE affected IS DISTINCT FROM CASE policy
            WHEN 'ping' THEN (
                SELECT count(*) FROM pings AS p, LATERAL (
                    SELECT array_agg(subject_id::int) FROM retention.holds
                    WHERE released_at IS NULL AND kind = 'user'
                ) AS held (users)
                WHERE created_at < now() - interval '30 days' AND user_id <> ALL (users)
                    AND p.id IN (SELECT ping_id FROM notes WHERE user_id = ANY (users)))
            ELSE 0 END"""
    ),
}

_COUNTS = {
    "rows changed": "SELECT sum(affected)::bigint FROM retention.audit",
    "partitions dropped": (
        "SELECT count(DISTINCT partition) FROM retention.audit WHERE action = 'drop_partition'"
    ),
    "rows saved by a writer": "SELECT count(*) FROM promised",
    "audit records": "SELECT count(DISTINCT audit_id) FROM retention.audit",
    "log lines of batches that never committed": "SELECT count(*) FROM retention.verify_audit()",
    "rows erased": "SELECT count(*) FROM erased",
    "runs": "SELECT count(*) FROM retention.runs",
    "runs interrupted": "SELECT count(*) FROM retention.runs WHERE outcome = 'interrupted'",
}


def _violations(parts):
    gone = " UNION ALL ".join([_BY_USER, *(f"({part.gone})" for part in parts if part.gone)])
    yield (
        "the audit differs from the rows gone",
        f"(({gone}) EXCEPT {_BY_SUBJECT}) UNION ALL ({_BY_SUBJECT} EXCEPT ({gone}))",
    )
    for violations in (_VIOLATIONS, *(part.violations for part in parts)):
        yield from violations.items()


def findings(db, cluster, parts):
    for violation, query in _violations(parts):
        if rows := db.execute(query).fetchall():
            yield f"{violation} ({len(rows)} times): {rows[:3]}"
    # Read without verify_audit, which is under test too.
    audited = {row[0] for row in db.execute("SELECT audit_id::text FROM retention.audit")}
    logs = "".join(log.read_text() for log in cluster.root.rglob("pg_retention-*.jsonl"))
    if unlogged := audited - set(re.findall(r'"audit_id": "(.{36})"', logs)):
        yield f"{len(unlogged)} committed audit records are not in the log"


def counts(db, parts):
    queries = _COUNTS | {name: query for part in parts for name, query in part.counts.items()}
    return {name: db.execute(query).fetchone()[0] or 0 for name, query in queries.items()}
