"""retention.status in Prometheus's text format."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from pg_retention.output import Rows, plain

_STATES = ("ok", "waiting", "behind", "paused", "failing", "broken")
# By the column that each comes from.
_TIMES = {
    "last_success": ("last_success_timestamp_seconds", "When a purge last finished the policy."),
    "overdue_by": ("overdue_seconds", "How long ago the oldest removable row expired."),
    "covered_until": ("covered_until_timestamp_seconds", "Where the policy's partitions end."),
}

_Sample = tuple[dict[str, str], float]


def metrics(database: str, status: Rows, healthy: bool) -> Iterator[str]:
    def gauge(name: str, meaning: str, samples: list[_Sample]) -> Iterator[str]:
        yield f"# HELP pg_retention_{name} {meaning}"
        yield f"# TYPE pg_retention_{name} gauge"
        for labels, value in samples:
            pairs = {"database": database, **labels}.items()
            written = ",".join(f'{label}="{_escaped(text)}"' for label, text in pairs)
            yield f"pg_retention_{name}{{{written}}} {value}"

    yield from gauge("healthy", "0 if a policy needs attention, else 1.", [({}, int(healthy))])
    yield from gauge(
        "policy_state",
        "1 for the state that the policy is in.",
        [
            ({"policy": row["policy"], "state": state}, int(row["state"] == state))
            for row in status
            for state in _STATES
        ],
    )
    for column, (name, meaning) in _TIMES.items():
        known = [row for row in status if isinstance(row[column], datetime | timedelta)]
        samples = [({"policy": row["policy"]}, _seconds(row[column])) for row in known]
        yield from gauge(name, meaning, samples)
    ticks: list[_Sample] = [
        ({}, _seconds(row["last_tick"])) for row in status[:1] if row["last_tick"]
    ]
    yield from gauge("last_tick_timestamp_seconds", "When maintain() last ran.", ticks)


def _seconds(value: datetime | timedelta) -> float:
    return value.timestamp() if isinstance(value, datetime) else value.total_seconds()


def _escaped(label: str) -> str:
    return plain(label).replace("\\", "\\\\").replace('"', '\\"')
