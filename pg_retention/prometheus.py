"""retention.status in Prometheus's text format."""

from collections.abc import Iterator

from pg_retention.output import Rows, plain

_STATES = ("ok", "waiting", "behind", "paused", "failing", "broken")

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
    yield from gauge(
        "last_success_timestamp_seconds",
        "When a purge last finished the policy's work.",
        [
            ({"policy": r["policy"]}, r["last_success"].timestamp())
            for r in status
            if r["last_success"]
        ],
    )
    yield from gauge(
        "overdue_seconds",
        "How long ago the oldest removable row expired.",
        [
            ({"policy": r["policy"]}, r["overdue_by"].total_seconds())
            for r in status
            if r["overdue_by"] is not None
        ],
    )


def _escaped(label: str) -> str:
    return plain(label).replace("\\", "\\\\").replace('"', '\\"')
