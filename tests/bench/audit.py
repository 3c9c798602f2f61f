"""One subject's records in an audit, and in one that is a hundred times as large."""

import statistics
import time

from .harness import WrongResult
from .model import Contender, Ratio, Start, Workload, scaled

_IDS_PER_RECORD = 10_000
_LOOK_UPS = 9


def _audit(ids):
    """Records as a purge writes them, each with other UUIDs, and the tick that follows."""
    each = min(ids, _IDS_PER_RECORD)
    return Start(
        ("CREATE TABLE events (subject uuid)",),
        (
            "SELECT retention.set_subject('events', 'user', 'subject')",
            f"""INSERT INTO retention._audit (
                policy, target, action, affected, subject_kind, uuid_ids, policy_ref, actor,
                names_all)
            SELECT 'events', 'public.events', 'delete', {each}, 'user', ARRAY(
                SELECT md5(n::text)::uuid FROM generate_series(first, first + {each - 1}) AS n),
                'bench', 'bench', true
            FROM generate_series(1, {ids}, {each}) AS first""",
            "CALL retention.maintain()",
            "VACUUM (ANALYZE) retention._audit, retention._audit_index",
        ),
    )


def _look_up(db):
    """The first call of a connection also compiles the routines, which would flatter the ratio."""
    seconds = []
    for _ in range(_LOOK_UPS):
        began = time.perf_counter()
        found = db.value("SELECT sum(affected) FROM retention.audit_of('user', md5('1'))")
        seconds.append(time.perf_counter() - began)
        if found != 1:
            raise WrongResult(f"audit_of found {found} rows, not 1")
    return {"warm": statistics.median(seconds)}


def workloads(scale):
    ids = scaled(100_000, scale)
    return [
        Workload(
            "audit-of",
            f"audit_of among {ids:,} ids, and among 100 times as many",
            (
                Contender("small audit", _audit(ids), _look_up, "call"),
                Contender("large audit", _audit(100 * ids), _look_up, "call"),
            ),
            (Ratio("large audit/warm", "small audit/warm", at_most=10),),
        )
    ]
