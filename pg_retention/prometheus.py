"""The state of the policies and of erasure requests, in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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

_OPEN_REQUESTS = ("waiting", "blocked", "incomplete")

_Sample = tuple[dict[str, str], object]


@dataclass(frozen=True)
class Health:
    # The rows of retention.status, which has one for late erasure requests too.
    status: Rows
    # For each state of the open erasure requests: requests, late and next_due.
    erasures: Rows

    @property
    def is_good(self) -> bool:
        is_late = any(row["late"] for row in self.erasures)
        return not is_late and all(row["state"] in _HEALTHY_STATES for row in self.status)


def metrics(databases: Mapping[str, Health | None]) -> Iterator[str]:
    """A database that could not be read has None."""
    read = {name: health for name, health in databases.items() if health}
    policies = [
        ({"database": name, "policy": row["policy"]}, row)
        for name, health in read.items()
        for row in health.status
    ]
    yield from _gauge(
        "up",
        "1 if the database's status could be read.",
        [({"database": name}, name in read) for name in databases],
    )
    yield from _gauge(
        "healthy",
        "0 if a policy needs attention or an erasure request is late, else 1.",
        [({"database": name}, name in read and read[name].is_good) for name in databases],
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
        [({"database": name}, h.status[0]["last_tick"]) for name, h in read.items() if h.status],
    )
    yield from _erasure_metrics({name: health.erasures for name, health in read.items()})


def _erasure_metrics(databases: Mapping[str, Rows]) -> Iterator[str]:
    yield from _gauge(
        "erasures_open",
        "Erasure requests that are neither done nor cancelled.",
        [
            (
                {"database": name, "state": state},
                sum(r["requests"] for r in rows if r["state"] == state),
            )
            for name, rows in databases.items()
            for state in _OPEN_REQUESTS
        ],
    )
    yield from _gauge(
        "erasures_late",
        "Open requests that are past their due time, and that no hold or minimum blocks.",
        [({"database": name}, sum(r["late"] for r in rows)) for name, rows in databases.items()],
    )
    yield from _gauge(
        "erasures_next_due_timestamp_seconds",
        "The earliest due time of an open request that is not blocked.",
        [
            (
                {"database": name},
                min((r["next_due"] for r in rows if r["state"] != "blocked"), default=None),
            )
            for name, rows in databases.items()
        ],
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
