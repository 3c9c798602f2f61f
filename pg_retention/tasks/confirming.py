"""Confirmed work: on a terminal, show the plan and ask; then carry out that very plan."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field
from itertools import chain
from typing import ClassVar

from invoke.exceptions import Exit

from pg_retention import output, run, run_result
from pg_retention.errors import Failure
from pg_retention.fleet.running import Fleet, finish, show
from pg_retention.server import Row, Server, connect


@dataclass(kw_only=True)
class Confirmed(ABC):
    """Work that cannot be undone, on one database or several."""

    # What the question says will be done to a database, and what a refusal calls the work.
    verb: ClassVar[str]
    noun: ClassVar[str]
    yes: bool
    as_json: bool
    # By database, the plan that its user has seen.
    _shown: dict[str, list[Row]] = field(default_factory=dict)

    def everywhere(self, fleet: Fleet) -> None:
        if fleet.is_single or not output.is_interactive():
            fleet.run(self.work, self.as_json)
            return
        with redirect_stdout(sys.stderr):
            previews = show(fleet.each(self._preview), as_json=False)
        planned = [preview.member for preview in previews if not preview.status]
        if planned and not self.yes:
            what = f"how many databases that is ({len(planned)}) to {self.verb} them"
            ask(what, str(len(planned)), self.noun)
        unplanned = [preview for preview in previews if preview.status]
        finish(show(chain(unplanned, fleet.each(self._carry_out, planned)), self.as_json))

    def work(self, server: Server, name: str) -> None:
        if output.is_interactive():
            # Beside the question, wherever standard output goes.
            with redirect_stdout(sys.stderr):
                self._preview(server, name)
            if self._shown[name] and not self.yes:
                ask(f'the name of the database ("{name}") to {self.verb} it', name, self.noun)
        self._carry_out(server, name)

    def _preview(self, server: Server, name: str) -> None:
        self._shown[name] = self._show_plan(server, name)
        output.say()

    @abstractmethod
    def _show_plan(self, server: Server, name: str) -> list[Row]:
        """Print what would be done, and return no rows if there is nothing to ask about."""

    @abstractmethod
    def _carry_out(self, server: Server, name: str) -> None: ...


@dataclass
class Purge(Confirmed):
    verb = noun = "purge"
    # The arguments that choose a database's plan: policies, keep and plan_id.
    scope: Callable[[Server], Row]
    # The other arguments of retention.purge.
    terms: Row
    jobs: int = 1
    seconds: float | None = None

    def _show_plan(self, server: Server, name: str) -> list[Row]:
        rows = server.select("plan", **self.scope(server))
        show_plan(rows, as_json=False)
        return rows

    def _carry_out(self, server: Server, name: str) -> None:
        scope, shown = self.scope(server), self._shown.get(name)
        planned = Counter[str]()
        for row in shown or ():
            planned[row["policy"]] += row["affected"] or 0
        if shown == []:
            # A policy that was declared since must not run unseen.
            run_result.report(run_result.Result(), self.as_json)
            return
        if shown:
            scope = scope | {"plan_id": shown[0]["plan_id"]}
        elif self.jobs > 1 and scope["plan_id"] is None:
            scope = scope | {"plan_id": server.result("new_plan_id", **scope)}
        with ExitStack() as stack:
            others = [
                stack.enter_context(connect(server.dsn, check_extension=False))
                for _ in range(self.jobs - 1)
            ]
            result = run.purge([server, *others], scope | self.terms, self.seconds, planned)
        run_result.report(result, self.as_json)
        if result.exit_status:
            raise Exit(code=result.exit_status)


def ask(what: str, expected: str, noun: str = "purge") -> None:
    question = f"This cannot be undone. Type {what}: "
    print(output.plain(question), end="", file=sys.stderr, flush=True)
    try:
        answer = sys.stdin.readline()
    except KeyboardInterrupt:
        answer = ""
    if not answer:
        output.remark()
    if answer.strip() != expected.strip():
        raise Failure(f"the {noun} was not confirmed, and nothing was removed")


def show_plan(rows: list[Row], as_json: bool) -> None:
    if as_json or not rows:
        output.show(rows, as_json, empty="There are no policies, so nothing would be removed.")
        return
    kept = ("held", "protected", "no_clock", "bytes")
    output.table(
        [row | {name: row[name] or None for name in kept} for row in rows],
        "policy target action cutoff affected held protected no_clock bytes",
        spare="bytes cutoff",
    )
    output.say()
    for note in dict.fromkeys(f"{row['policy']}: {row['note']}" for row in rows if row["note"]):
        output.say(note)
    affected = output.count(sum(row["affected"] or 0 for row in rows), "row")
    output.say(f"A purge would remove or change {affected}.")
    if rows[0]["plan_id"]:
        output.say(f"plan_id: {rows[0]['plan_id']}")
