"""What every task shares: its options' help, errors without a traceback, and `--dry`."""

import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from pg_retention import output
from pg_retention.errors import FAILED, Failure
from pg_retention.tasks import under_invoke

Body = Callable[..., None]

_DAYS_OPTION = re.compile(r"--(\w[\w-]*-days)(?:=.*)?", re.DOTALL)
_SHARED_HELP = {
    "dsn": "A connection string, URI or database name. By default, the PG* variables apply.",
    "all_databases": "Work on every database of the server that has the extension.",
    "parallel": "How many databases to work on at once. By default 4.",
    "json": "Print JSON.",
    "policy": "Only this policy. May be repeated.",
    "keep": "Another period for one policy, for this command only, as in 'journal=7 days'."
    " May be repeated.",
    "actor": "Who is acting, for the audit. By default, the configured actor.",
    "policy_ref": "The written policy being carried out. By default, the configured one.",
    "approval": "The reference that approves removing more than before.",
    "yes": "Do not ask for the database's name on a terminal.",
}


class OperatorTask(Task[Body]):
    """A task whose list parameters may be repeated, and whose `**days` takes --NAME-days."""

    def __init__(
        self, body: Body, help: dict[str, str], comes_last: bool, bare: tuple[str, ...]
    ) -> None:
        parameters = inspect.signature(body).parameters
        lists = [name for name, p in parameters.items() if "list[" in str(p.annotation)]
        shared = {name: text for name, text in _SHARED_HELP.items() if name in parameters}
        if "dsn" in lists:
            shared["dsn"] += " May be repeated."
        # invoke would pick letters such as -d and -f, which are also its own options.
        super().__init__(body, help=shared | help, iterable=lists, auto_shortflags=False)
        self.takes_days = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self.comes_last = comes_last
        self.bare = bare
        self.typed_name = self.name.replace("_", "-")
        self.summary = (body.__doc__ or "").partition("\n")[0]

    def argspec(self, body: Body) -> inspect.Signature:
        whole = super().argspec(body)
        named = [p for p in whole.parameters.values() if p.kind is not p.VAR_KEYWORD]
        return whole.replace(parameters=named)

    def arguments_for(self, words: Sequence[str]) -> list[Argument]:
        """Return the task's arguments, with one for each --NAME-days among these words."""
        # invoke empties `help` as it reads it.
        help = dict(self.help)
        arguments = super().get_arguments()
        self.help = help
        spelled = (_DAYS_OPTION.fullmatch(word) for word in words if self.takes_days)
        for name in dict.fromkeys(found[1].replace("_", "-") for found in spelled if found):
            arguments.append(Argument(name, attr_name=name.replace("-", "_")))
        return arguments

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        program = under_invoke.running_program()
        arguments = self.arguments_for(program.argv if program else [])
        return [under_invoke.StrictArgument(argument, self) for argument in arguments]


def flag_of(argument: Argument) -> str:
    return f"--{argument.names[0]}"


def command(
    *, changes: bool = False, comes_last: bool = False, bare: tuple[str, ...] = (), **help: str
) -> Callable[[Body], OperatorTask]:
    """Make a task. Other keywords give help for its own options.

    invoke runs a task's body even under `--dry`. So a task that `changes` something is then left
    out; one that has a preview of its own asks `is_dry()` instead. One that `comes_last` refuses to
    act if another task follows it, since that word may have been meant as a policy or a dry run.
    The options in `bare` may be given to `pg-retention` as bare words, a list taking all the rest.
    """

    def decorate(body: Body) -> OperatorTask:
        @functools.wraps(body)
        def checked(context: Context, /, *arguments: Any, **options: Any) -> None:
            try:
                under_invoke.check_command_line()
                if changes and is_dry(context):
                    output.remark(f"--dry: {body.__name__} was not run, and nothing was changed.")
                else:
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

        return OperatorTask(checked, help, comes_last, bare)

    return decorate


def require_one_mode(task: str, dry_run: bool, confirm: bool, *, hint: str) -> None:
    if dry_run == confirm:
        raise Failure(f"{task} needs exactly one of --dry-run and --confirm", hint=hint)


def is_dry(context: Context) -> bool:
    return bool(context.config.run.dry)
