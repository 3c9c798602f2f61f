"""retention.status in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from pg_retention.output import Rows, plain

_HEALTHY_STATES = ("ok", "waiting", "paused")
_STATES = ("ok", "waiting", "behind", "paused", "failing", "broken")
# By the column that each comes from.
_GAUGES = {
    "last_success": ("last_success_timestamp_seconds", "When a purge last finished the policy."),
    "overdue_by": ("overdue_seconds", "How long ago the oldest removable row expired."),
    "covered_until": ("covered_until_timestamp_seconds", "Where the policy's partitions end."),
    "held": ("held_rows", "Expired rows that a hold kept at the last purge."),
    "protected": ("protected_rows", "Expired rows that something else kept at the last purge."),
    "no_clock": ("no_clock_rows", "Rows whose time the last purge could not read."),
}

_Sample = tuple[dict[str, str], object]


def is_healthy(status: Rows) -> bool:
    return all(row["state"] in _HEALTHY_STATES for row in status)


def metrics(databases: Mapping[str, Rows | None]) -> Iterator[str]:
    """Each database has its rows of retention.status, or None if they could not be read."""
    policies = [
        ({"database": name, "policy": row["policy"]}, row)
        for name, rows in databases.items()
        for row in rows or ()
    ]
    yield from _gauge(
        "up",
        "1 if the database's status could be read.",
        [({"database": name}, rows is not None) for name, rows in databases.items()],
    )
    yield from _gauge(
        "healthy",
        "0 if a policy needs attention, else 1.",
        [({"database": n}, rows is not None and is_healthy(rows)) for n, rows in databases.items()],
    )
    yield from _gauge(
        "policy_state",
        "1 for the state that the policy is in.",
        [
            (labels | {"state": state}, row["state"] == state)
            for labels, row in policies
            for state in _STATES
        ],
    )
    for column, (name, meaning) in _GAUGES.items():
        yield from _gauge(name, meaning, [(labels, row[column]) for labels, row in policies])
    yield from _gauge(
        "last_tick_timestamp_seconds",
        "When maintain() last ran.",
        [({"database": name}, rows[0]["last_tick"]) for name, rows in databases.items() if rows],
    )


def _gauge(name: str, meaning: str, samples: list[_Sample]) -> Iterator[str]:
    yield f"# HELP pg_retention_{name} {meaning}"
    yield f"# TYPE pg_retention_{name} gauge"
    for labels, value in samples:
        if (number := _number(value)) is not None:
            written = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())
            yield f"pg_retention_{name}{{{written}}} {number}"


def _number(value: object) -> float | None:
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return int(value) if isinstance(value, int) else None


def _escaped(label: str) -> str:
    return plain(label).replace("\\", "\\\\").replace('"', '\\"')
