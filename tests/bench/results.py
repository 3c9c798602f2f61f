"""Medians, ratios and the Markdown that shows them."""

from dataclasses import dataclass
from statistics import median

from .model import Workload

_STANDARD = ("seconds", "wal", "transaction", "memory")


@dataclass(frozen=True)
class Result:
    workload: Workload
    samples: dict[str, list[dict[str, float]]]
    errors: dict[str, str]

    def figure(self, side):
        """A side that is a number is a fixed limit."""
        if not isinstance(side, str):
            return side
        contender, _, figure = side.partition("/")
        runs = self.samples.get(contender)
        return median(run[figure or "seconds"] for run in runs) if runs else None

    def timings(self):
        for name in (contender.name for contender in self.workload.contenders):
            if name in self.errors:
                yield [name, "FAILED", *[""] * 5, " ".join(self.errors[name].split())[:120]]
            elif runs := self.samples.get(name):
                times = [run["seconds"] for run in runs]
                middle = {key: self.figure(f"{name}/{key}") for key in runs[0]}
                yield [
                    name,
                    f"{middle['seconds']:.3f}",
                    f"{min(times):.2f} to {max(times):.2f}",
                    str(len(runs)),
                    f"{middle['wal'] / 1e6:.1f}",
                    f"{middle['transaction']:.2f}",
                    f"{middle['memory'] / 1e6:.0f}" if middle["memory"] else "",
                    ", ".join(f"{k} {v:.3f} s" for k, v in middle.items() if k not in _STANDARD),
                ]

    def ratios(self):
        for ratio in self.workload.ratios:
            over, under = self.figure(ratio.over), self.figure(ratio.under)
            if over is None or not under:
                continue
            value, goal, met = over / under, "", None
            if ratio.at_least:
                goal, met = f"at least {ratio.at_least}", value >= ratio.at_least
            elif ratio.at_most:
                goal, met = f"at most {ratio.at_most}", value <= ratio.at_most
            sides = " / ".join(str(side).replace("/", ": ") for side in (ratio.over, ratio.under))
            yield [sides, f"{value:.2f}", goal, {True: "met", False: "MISSED", None: ""}[met]]


def markdown(results):
    timings = "contender|seconds|range|runs|WAL, MB|longest transaction, s|backend memory, MB|also"
    return "\n\n".join(
        [
            _table(timings, [(r.workload.name, r.timings()) for r in results]),
            _table("ratio|measured|goal|verdict", [(r.workload.name, r.ratios()) for r in results]),
        ]
    )


def _table(heading, sections):
    columns = ["workload", *heading.split("|")]
    rows = [[name, *row] for name, rows in sections for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))
