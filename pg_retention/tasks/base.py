"""What every task shares: its options' help, errors without a traceback, and invoke's `--dry`."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit, ParseError
from invoke.parser.argument import Argument
from invoke.program import Program
from invoke.tasks import Task

from pg_retention import output
from pg_retention.errors import FAILED, Failure

Body = Callable[..., None]

# Options that may be given more than once.
_REPEATABLE = ("policy", "keep")
_SHARED_HELP = {
    "dsn": "A connection string, URI or database name. By default, the PG* variables apply.",
    "json": "Print JSON.",
    "policy": "Only this policy. May be repeated.",
    "keep": "NAME=PERIOD: another period for one policy, for this command only. May be repeated.",
    "transport_payload_days": "Short for --keep 'transport_payload=N days'.",
    "journal_days": "Short for --keep 'journal=N days'.",
    "outcome_days": "Short for --keep 'outcome=N days'.",
    "dead_letter_days": "Short for --keep 'dead_letter=N days'.",
    "idempotency_record_days": "Short for --keep 'idempotency_record=N days'.",
    "actor": "Who is acting, for the audit. By default, the configured actor.",
    "policy_ref": "The written policy being carried out. By default, the configured one.",
    "approval": "The reference that approves removing more than before.",
    "yes": "Do not ask for the database's name on a terminal.",
}


def command(*, changes: bool = False, **help: str) -> Callable[[Body], Task[Body]]:
    """Make a task. Keywords give help for its own options.

    invoke runs a task's body even under `--dry`. So a task that `changes` something is then left
    out; one that has a preview of its own asks `is_dry()` instead.
    """

    def decorate(body: Body) -> Task[Body]:
        @functools.wraps(body)
        def guarded(context: Context, /, *arguments: Any, **options: Any) -> None:
            if changes and is_dry(context):
                output.remark(f"--dry: {body.__name__} was not run, and nothing was changed.")
                return
            try:
                body(context, *arguments, **options)
                return
            except BrokenPipeError:
                # The reader has left, as `head` does. Python would complain again as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            except Failure as failure:
                output.error(failure)
            except (OSError, UnicodeError) as error:
                output.error(Failure(str(error)))
            except KeyboardInterrupt:
                output.error(Failure("interrupted"))
            raise Exit(code=FAILED)

        return _Task(guarded, help)

    return decorate


def is_dry(context: Context) -> bool:
    return bool(context.config.run.dry)


def keep_overrides(keep: list[str] | None, **days: str | None) -> dict[str, str] | None:
    """Gather --keep and the --...-days options as the `keep` argument of plan and purge."""
    periods = {}
    for name, number in days.items():
        if number is not None:
            if not number.strip().isdecimal():
                option = f"--{name.replace('_', '-')}-days"
                raise Failure(f'{option} takes a whole number of days, not "{number}"')
            periods[name] = f"{number.strip()} days"
    for override in keep or ():
        name, _, period = (part.strip() for part in override.rpartition("="))
        if not name:
            raise Failure(
                f'--keep "{override}" names no policy', hint='Write --keep "journal=7 days".'
            )
        if name in periods:
            raise Failure(f'the period of "{name}" is given twice')
        periods[name] = period
    return periods or None


class _Task(Task[Body]):
    def __init__(self, body: Body, help: dict[str, str]) -> None:
        parameters = self.argspec(body).parameters
        shared = {name: text for name, text in _SHARED_HELP.items() if name in parameters}
        super().__init__(
            body,
            help=shared | help,
            iterable=[n for n in _REPEATABLE if n in parameters and parameters[n].default is None],
            # invoke would pick letters such as -d and -f, which are also its own options.
            auto_shortflags=False,
        )

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        # invoke empties `help` as it reads it, and may read it twice.
        help = dict(self.help)
        arguments = super().get_arguments(ignore_unknown_help)
        self.help = help
        return [_Option(argument, self.print_help) for argument in arguments]

    def print_help(self) -> None:
        name = self.name.replace("_", "-")
        Program(namespace=Collection(self)).run([sys.argv[0], "--help", name])


class _Option(Argument):
    """An argument that mends three habits of invoke's parser."""

    def __init__(self, plain: Argument, print_help: Callable[[], None]) -> None:
        vars(self).update(vars(plain))
        # A function, because the parser deep-copies its arguments and would copy a method's task.
        self._print_help: Callable[[], None] = lambda: print_help()
        # Otherwise `--policy $UNSET` passes for no option, and so for every policy.
        self.raw_value = None

    def __repr__(self) -> str:
        return f"--{self.names[0]}"

    def set_value(self, value: Any, cast: bool = True) -> None:
        # Otherwise `apply --help` looks for a file of that name.
        if self.positional and value in ("--help", "-h"):
            self._print_help()
        try:
            super().set_value(value, cast)
        except ValueError:
            raise ParseError(f"{self!r} takes a whole number, not {value!r}") from None
