"""Periods in options: --keep, --NAME-days and --max-duration."""

import re
from datetime import UTC, datetime

from pg_retention.errors import Failure, suggestion
from pg_retention.managed import planner
from pg_retention.server import Server


class Overrides:
    def __init__(self, keep: list[str] | None, days: dict[str, str | None]) -> None:
        self._by_name = [_named_period(override) for override in keep or ()]
        self._by_option = {}
        for key, number in days.items():
            if not key.endswith("_days"):
                raise TypeError(f"unexpected keyword argument {key!r}")
            if number is not None:
                option, digits = f"--{key.replace('_', '-')}", str(number).strip()
                if not re.fullmatch("[0-9]+", digits):
                    raise Failure(f'{option} takes a whole number of days, not "{number}"')
                self._by_option[option] = f"{digits} days"

    def periods(self, server: Server) -> dict[str, str] | None:
        """Return the `keep` argument of plan and purge."""
        by_option = [(_policy_of(option, server), p) for option, p in self._by_option.items()]
        periods: dict[str, str] = {}
        for name, period in self._by_name + by_option:
            if name in periods:
                raise Failure(f'the period of "{name}" is given twice')
            periods[name] = period
        return periods or None


def seconds_in(period: str, option: str) -> float:
    """Read a period by the planner's own rules, which ship with the command."""
    planner.make_importable()
    from retention_planner.base.errors import Refusal
    from retention_planner.model.period import parse_period

    now = datetime.now(UTC)
    try:
        return (now - parse_period(period, option).before(now)).total_seconds()
    except Refusal as refusal:
        raise Failure(refusal.message, detail=refusal.detail, hint=refusal.hint) from None


def _named_period(override: str) -> tuple[str, str]:
    name, _, period = (part.strip() for part in override.rpartition("="))
    if not name:
        raise Failure(f'--keep "{override}" names no policy', hint='Write --keep "journal=7 days".')
    return name, period


def _policy_of(option: str, server: Server) -> str:
    options: dict[str, str] = {
        row["name"]: "--" + re.sub(r"[\W_]", "-", row["name"].lower()) + "-days"
        for row in server.rows("SELECT name FROM retention.policies ORDER BY name")
    }
    names = [name for name in options if options[name] == option.lower()]
    if not names:
        raise Failure(f"{option} names no policy", hint=suggestion(option, options.values()))
    if len(names) > 1:
        raise Failure(
            f"{option} is ambiguous: it fits {' and '.join(names)}",
            hint='Write --keep "NAME=N days".',
        )
    return names[0]
