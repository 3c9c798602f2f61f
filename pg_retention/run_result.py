"""What a purge committed, over all of its connections and calls, and how to print that."""

from collections import Counter
from dataclasses import dataclass, field

from pg_retention import output
from pg_retention.errors import FAILED, WORK_LEFT, Failure
from pg_retention.server import Row

# Of several jobs' outcomes, the one that comes first here speaks for all.
_WORST_FIRST = ("broken", "failed", "interrupted", "deferred", "paused", "stopped", "done")


@dataclass
class Result:
    # What the server recorded of each call.
    runs: list[Row] = field(default_factory=list)
    # The ids of the runs whose work a later call took over.
    continued: set[int] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    interrupted: bool = False

    @property
    def last_runs(self) -> list[Row]:
        return [run for run in self.runs if run["run_id"] not in self.continued]

    @property
    def outcome(self) -> str:
        outcomes: list[str] = [run["outcome"] for run in self.last_runs]
        outcomes += ["failed"] * bool(self.failures) + ["interrupted"] * self.interrupted
        return min(outcomes or ["done"], key=_rank)

    @property
    def exit_status(self) -> int:
        return {"done": 0, "failed": FAILED}.get(self.outcome, WORK_LEFT)

    def summary(self) -> Row:
        """Merge the runs into the shape of retention.last_run()."""
        changed: Counter[tuple[str, str, str]] = Counter()
        affected: Counter[str] = Counter()
        stages: dict[str, list[Row]] = {}
        for run in self.runs:
            for change in run["changes"]:
                changed[change["policy"], change["target"], change["action"]] += change["affected"]
            for stage in run["policies"]:
                affected[stage["policy"]] += stage["affected"]
                if run["run_id"] not in self.continued or stage["outcome"] in ("broken", "failed"):
                    stages.setdefault(stage["policy"], []).append(stage)
        worst = _worst(self.last_runs) if self.runs else {}
        return {
            "run_id": worst.get("run_id"),
            "run_ids": sorted(run["run_id"] for run in self.runs),
            "plan_id": worst.get("plan_id"),
            "outcome": self.outcome,
            "stop_reason": worst.get("stop_reason"),
            "policies": [
                _worst(stages[policy]) | {"affected": rows}
                for policy, rows in affected.items()
                if policy in stages
            ],
            "changes": [
                {"policy": policy, "target": target, "action": action, "affected": rows}
                for (policy, target, action), rows in changed.items()
            ],
        }


def _rank(outcome: str) -> int:
    """An outcome that is not listed, such as "running", is no success."""
    return _WORST_FIRST.index(outcome if outcome in _WORST_FIRST else "interrupted")


def _worst(runs_or_stages: list[Row]) -> Row:
    return min(runs_or_stages, key=lambda row: _rank(row["outcome"]))


def report(result: Result, as_json: bool, besides: Row | None = None) -> None:
    summary = result.summary()
    if as_json and (result.runs or besides or not result.failures):
        output.json_value(summary | (besides or {}))
    elif result.runs:
        _print_summary(summary)
    elif result.interrupted and not result.failures:
        output.say("Interrupted before any row was changed.")
    # Several jobs tend to fail alike.
    for failure in {failure.message: failure for failure in result.failures}.values():
        output.error(failure)


def _print_summary(summary: Row) -> None:
    if summary["changes"]:
        output.table(summary["changes"])
        output.say()
    if unfinished := [stage for stage in summary["policies"] if stage["outcome"] != "done"]:
        output.table(unfinished, "policy outcome problem")
        output.say()
    ids = summary["run_ids"]
    listed = ", ".join(map(str, ids if len(ids) <= 8 else [ids[0], "...", ids[-1]]))
    runs = f"Run{'s' * (len(ids) > 1)} {listed}"
    why = f" ({summary['stop_reason']})" if summary["outcome"] == "stopped" else ""
    rows_changed = output.count(sum(change["affected"] for change in summary["changes"]), "row")
    rest = "" if summary["outcome"] == "done" else " Work is left for the next run."
    output.say(f"{runs} {summary['outcome']}{why}: {rows_changed} committed and audited.{rest}")
