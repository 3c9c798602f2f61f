"""Do a task's work on one database, or on several at once, and print each one's result."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from invoke.exceptions import Exit

from pg_retention import output, stopping
from pg_retention.errors import FAILED, WORK_LEFT, Failure, NoExtension
from pg_retention.fleet.members import Member, members
from pg_retention.server import Server, connect

PARALLEL = 4
# Far fewer than max_connections, since the databases may share a server.
MAX_PARALLEL = 32

# A task's work on one database, with the database's name in results. It prints as usual, and ends
# badly by raising Failure or Exit.
Work = Callable[[Server, str], None]


@dataclass(frozen=True)
class Outcome:
    member: Member
    status: int
    printed: str = ""
    error: str | None = None


class Fleet:
    def __init__(
        self, dsn: str | list[str] | None, all_databases: bool = False, parallel: int = PARALLEL
    ) -> None:
        if not 1 <= parallel <= MAX_PARALLEL:
            raise Failure(f"--parallel must be between 1 and {MAX_PARALLEL}")
        self._dsns = [dsn] if isinstance(dsn, str) else dsn or []
        self._all_databases, self._parallel = all_databases, parallel
        self.is_single = len(self._dsns) <= 1 and not all_databases

    def run(self, work: Work, as_json: bool, *, must_reach_all: str | None = None) -> None:
        """Do the work everywhere, and exit with the worst status.

        `must_reach_all` names something, such as "the hold", that is of little use in only some.
        """
        if self.is_single:
            with connect(self._dsns[0] if self._dsns else None) as server:
                work(server, server.database)
        else:
            finish(show(self.each(work), as_json), must_reach_all)

    def each(self, work: Work, among: list[Member] | None = None) -> Iterator[Outcome]:
        """Yield each database's outcome, in order. One's failure stops no other."""
        chosen = members(self._dsns, self._all_databases) if among is None else among
        busy: list[Server] = []
        lacking = []
        with stopping.heeding_signals():
            jobs = [partial(_attempt, work, member, busy) for member in chosen]
            outcomes = stopping.in_parallel(jobs, self._parallel, busy)
            for member, outcome in zip(chosen, outcomes, strict=True):
                if outcome:
                    yield outcome
                else:
                    lacking.append(member.name)
        if lacking and len(lacking) == len(chosen):
            raise Failure("no database has the extension pg_retention")
        if lacking:
            output.remark(f"Passed over, since they lack the extension: {', '.join(lacking)}.")


def _attempt(work: Work, member: Member, busy: list[Server]) -> Outcome | None:
    with output.diverted(member.name) as data:
        try:
            if member.failure:
                raise member.failure
            if stopping.requested.is_set():
                return Outcome(member, WORK_LEFT, error="interrupted before it began")
            with connect(member.dsn) as server:
                busy.append(server)
                try:
                    work(server, member.name)
                finally:
                    busy.remove(server)
        except Exit as end:
            return Outcome(member, end.code, data.getvalue())
        except Exception as error:
            if isinstance(error, NoExtension) and member.is_found:
                return None
            failure = error if isinstance(error, Failure) else Failure(str(error) or repr(error))
            output.error(failure)
            return Outcome(member, FAILED, data.getvalue(), failure.message)
    return Outcome(member, 0, data.getvalue())


def show(outcomes: Iterator[Outcome], as_json: bool) -> list[Outcome]:
    shown = []
    for outcome in outcomes:
        shown.append(outcome)
        for line in filter(None, outcome.printed.split("\n")) if not as_json else ():
            output.say(f"{outcome.member.name}: {line}")
    if as_json:
        output.json_value(
            [
                {
                    "database": outcome.member.name,
                    "exit_status": outcome.status,
                    "error": outcome.error,
                    "result": _parsed(outcome.printed),
                }
                for outcome in shown
            ]
        )
    return shown


def _parsed(printed: str) -> object:
    try:
        return json.loads(printed)
    except ValueError:
        # The work failed before it had printed all of its result.
        return None


def finish(outcomes: list[Outcome], must_reach_all: str | None = None) -> None:
    failed = [outcome.member.name for outcome in outcomes if outcome.status == FAILED]
    unfinished = [outcome.member.name for outcome in outcomes if outcome.status]
    of_all = f"of {output.count(len(outcomes), 'database')}"
    if must_reach_all and unfinished:
        raise Failure(
            f"{must_reach_all} reached only {len(outcomes) - len(unfinished)} {of_all}",
            detail=f"It is missing from: {', '.join(unfinished)}.",
            hint="It stands in the others. Mend the cause, and repeat it with a --dsn for each.",
        )
    if failed:
        raise Failure(f"{len(failed)} {of_all} ended with status 1: {', '.join(failed)}")
    if unfinished:
        output.remark(f"Work is left in {len(unfinished)} {of_all}: {', '.join(unfinished)}.")
        raise Exit(code=WORK_LEFT)
