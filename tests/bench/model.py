"""What a benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass

OURS = "pg_retention"
# No row is within ten days of it, so every contender expires the same rows whenever it runs.
CUTOFF = "now() - interval '90 days'"
HELD = "subject IN (SELECT subject FROM holds)"


@dataclass(frozen=True)
class Fate:
    """Which rows of one table should go."""

    table: str
    expired: str = f"at < {CUTOFF}"
    held: str = HELD
    # What tells a row that is still there from one that was cleared.
    present: str = "true"


@dataclass(frozen=True)
class Start:
    """A database to start from. `data` is built once for all that share it."""

    data: tuple[str, ...]
    declarations: tuple[str, ...] = ()
    fates: tuple[Fate, ...] = ()
    # A query that must give true after each run.
    check: str = "SELECT true"
    is_managed: bool = False


@dataclass(frozen=True)
class Contender:
    name: str
    start: Start
    # SQL, or a function of the Database that may return figures of its own, in seconds.
    work: str | Callable
    # "purge": holds bind and the audit must agree. "careful": holds bind. "blind": they do not.
    # "part": a purge that is cut short. "plan": the counts must agree. "call": nothing expires.
    kind: str = "purge"
    needs: str | None = None

    @property
    def needs_copy(self):
        return self.kind not in ("plan", "call")


@dataclass(frozen=True)
class Ratio:
    """One median over another. Each side is a contender, or "contender/figure"."""

    over: str
    under: str
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    contenders: tuple[Contender, ...]
    ratios: tuple[Ratio, ...] = ()


def scaled(count, scale):
    """An even number, so that exactly half can expire."""
    return max(2, round(count * scale / 2) * 2)
