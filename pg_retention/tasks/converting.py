"""Partitioning a live table. The server plans each step; this shows them and runs them in turn."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from invoke.context import Context
from invoke.exceptions import Exit

from pg_retention import output, stopping
from pg_retention.errors import WORK_LEFT, Failure
from pg_retention.server import Row, Server, connect
from pg_retention.tasks.base import command, is_dry
from pg_retention.tasks.confirming import ask
from pg_retention.tasks.periods import seconds_in

_CALLER = "pg_catalog.current_schemas(false), current_user"
# Each try can make the application wait, so they grow rarer.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_SQL_ARGUMENT = re.compile(r"\b(clock_unit|time_zone) => ")


@command(
    comes_last=True,
    table="The plain table.",
    by="The column that says how old a row is.",
    keep="How long rows are kept, such as '90 days'.",
    every="The period of each new partition. By default '1 month'.",
    premake="How many partitions to keep ready. By default 5.",
    clock_unit="How a number, a text or a uuid holds a time, such as ms or uuidv7.",
    time_zone="The zone of the bounds. A timestamp or date column needs one.",
    policy="The new policy's name. By default, the table's.",
    widen_key="Add the column to this unique key, which makes it weaker. May be repeated.",
    drop_key="Drop this foreign key, which refers to the table. May be repeated.",
    show_sql="Print the statements of each step too.",
    confirm="Carry out the steps. Without it they are only shown.",
    abandon="Take back an unfinished conversion, and leave the table as it was.",
    max_wait="Give up when a lock could not be had for this long. By default '10 minutes'.",
)
def convert(
    context: Context,
    table: str,
    by: str | None = None,
    keep: str | None = None,
    every: str | None = None,
    premake: int = 5,
    clock_unit: str | None = None,
    time_zone: str | None = None,
    policy: str | None = None,
    widen_key: list[str] | None = None,
    drop_key: list[str] | None = None,
    show_sql: bool = False,
    confirm: bool = False,
    abandon: bool = False,
    max_wait: str = "10 minutes",
    yes: bool = False,
    policy_ref: str | None = None,
    actor: str | None = None,
    approval: str | None = None,
    dsn: str | None = None,
    json: bool = False,
) -> None:
    """Partition a live table without copying it, and give it a policy. Needs --confirm."""
    request = {
        "by": by,
        "keep": keep,
        "every": every,
        "premake": premake,
        "clock_unit": clock_unit,
        "time_zone": time_zone,
        "policy": policy,
        "widen_keys": widen_key,
        "drop_keys": drop_key,
        "policy_ref": policy_ref,
        "actor": actor,
        "approval": approval,
    }
    patience = seconds_in(max_wait, "--max-wait")
    with _in_options(), connect(dsn) as server:
        conversion = Conversion(server, table, patience)
        if abandon and is_dry(context):
            output.remark("--dry: nothing was abandoned.")
        elif abandon:
            conversion.carry_out("abandon")
            said = f"{table} is a plain table, with no conversion under way."
            output.done({"target": table, "outcome": "abandoned"}, json, said)
        elif confirm and not is_dry(context):
            _convert(conversion, request, yes, show_sql, json)
        else:
            _show(conversion.plan(request, begins=False), show_sql, json)
            output.remark("Nothing was changed; convert --confirm does that.")


class Conversion:
    def __init__(self, server: Server, table: str, patience: float) -> None:
        self.server, self.table, self.patience = server, table, patience

    def plan(self, request: Row, begins: bool) -> Row:
        call = f"SELECT retention._plan_conversion(%s::regclass, %s, %s, {_CALLER}) AS plan"
        plan: Row = self._ask(call, request, begins)["plan"]
        return plan

    def carry_out(self, goal: str) -> None:
        is_done = False
        try:
            with stopping.heeding_signals():
                (is_done,) = stopping.in_parallel([lambda: self._reach(goal)], 1, [self.server])
        finally:
            if goal == "convert" and not is_done:
                output.warn(
                    f"the conversion of {self.table} is unfinished",
                    hint="Run the same command again to finish it, or with --abandon to undo it.",
                )
        if not is_done:
            raise Exit(code=WORK_LEFT)

    def _reach(self, goal: str) -> bool:
        """Return False if it was told to stop, or if a lock was not to be had."""
        import psycopg

        try:
            return self._step_until_done(goal)
        except psycopg.errors.QueryCanceled:
            if not stopping.requested.is_set():
                raise
            return False

    def _step_until_done(self, goal: str) -> bool:
        call = f"SELECT * FROM retention._conversion_step(%s::regclass, %s, {_CALLER})"
        pause, deadline, last_said = _FIRST_PAUSE, time.monotonic() + self.patience, None
        while not stopping.requested.is_set():
            step = self._ask(call, goal)
            if step["outcome"] == "done":
                return True
            if (said := _progress(step)) and said != last_said:
                output.remark(last_said := said)
            if step["outcome"] == "yours":
                self.server.connection.execute(step["statement"].encode())
            if step["outcome"] != "busy":
                pause, deadline = _FIRST_PAUSE, time.monotonic() + self.patience
            elif time.monotonic() > deadline:
                output.warn(f"other transactions kept a lock that converting {self.table} needs")
                return False
            else:
                stopping.requested.wait(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
        return False

    def _ask(self, call: str, *arguments: object) -> Row:
        with self.server.transaction("ISOLATION LEVEL READ COMMITTED"):
            # Reading a large table takes long, and makes nobody wait.
            self.server.execute("SET LOCAL statement_timeout = 0")
            return self.server.rows(call, self.table, *arguments)[0]


def _progress(step: Row) -> str | None:
    if step["outcome"] != "busy":
        return str(step["description"])
    pids = ", ".join(map(str, step["blockers"] or ()))
    return f"Waiting for the transaction of process {pids} to end." if pids else None


@contextmanager
def _in_options() -> Iterator[None]:
    """The policy's own checks name SQL arguments in their hints."""
    try:
        yield
    except Failure as failure:
        failure.hint = _SQL_ARGUMENT.sub(
            lambda found: f"--{found[1].replace('_', '-')} ", failure.hint or ""
        )
        raise


def _convert(conversion: Conversion, request: Row, yes: bool, show_sql: bool, json: bool) -> None:
    asks = output.is_interactive() and not yes
    plan = conversion.plan(request, begins=not asks)
    if not plan["steps"]:
        output.done(plan | {"outcome": "unchanged"}, json, _unchanged(plan))
        return
    # Beside the question and the progress, wherever standard output goes.
    with redirect_stdout(sys.stderr):
        _show(plan, show_sql, as_json=False)
        output.say()
    if asks:
        _ask_for_name(conversion.server.database)
        plan = conversion.plan(request, begins=True)
    conversion.carry_out("convert")
    said = f'{plan["target"]} is partitioned, under policy "{plan["policy"]}".'
    output.done(plan | {"outcome": "converted"}, json, said)


def _ask_for_name(database: str) -> None:
    try:
        ask(f'the name of the database ("{database}") to convert the table', database)
    except Failure:
        raise Failure("the conversion was not confirmed, and nothing was changed") from None


def _unchanged(plan: Row) -> str:
    return f"{plan['target']} is partitioned already, under such a policy."


def _show(plan: Row, show_sql: bool, as_json: bool) -> None:
    if as_json or not plan["steps"]:
        output.done(plan, as_json, _unchanged(plan))
        return
    for number, step in enumerate(plan["steps"], 1):
        output.say(f"{number}. {step['description']}")
        output.say(f"   Lock: {step['lock']}")
        for statement in step["statements"] if show_sql else ():
            for line in f"{statement};".split("\n"):
                output.say(f"     {line}")
    output.say()
    output.say("SHARE UPDATE EXCLUSIVE blocks no reader or writer. For the application:")
    for change in plan["changes"]:
        output.say(f"- {change}")
