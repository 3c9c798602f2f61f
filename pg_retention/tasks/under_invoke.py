"""Under `invoke`, keep a task from running when its command line reads as if it would not."""

import inspect
from collections.abc import Callable
from typing import Any

from invoke.exceptions import Exit, ParseError
from invoke.parser.argument import Argument
from invoke.program import Program
from invoke.tasks import Task

from pg_retention.errors import Failure

# invoke's options that promise a listing or a time limit, and that it passes over in some places.
_UNHEEDED = (
    *("help", "list", "list-depth", "list-format", "print-completion-script"),
    "command-timeout",
)
_SHORT_OPTIONS = ("-R", "-V", "-l", "-h", "-n")


def running_program() -> Program | None:
    """invoke tells a task nothing of the command line, so look for it among our callers."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not Program.run.__code__:
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def check_command_line() -> None:
    if not (program := running_program()):
        return
    if program.args.version.value:
        program.print_version()
        raise Exit
    for name, option in program.args.items():
        if option.got_value and (name in _UNHEEDED or _is_option(option.value)):
            raise Failure(f'invoke would not heed "--{name} {option.value}" here, so nothing ran')
    following = [*(call.name for call in program.tasks[1:]), program.core.remainder]
    for call, word in zip(program.tasks, following, strict=False):
        acts = call.as_kwargs.get("confirm", True)
        is_ours = hasattr(task := program.collection[call.name], "comes_last")
        if is_ours and word and (call is program.tasks[-1] or (acts and task.comes_last)):
            raise Failure(
                f'unexpected "{word}" after {call.name}, so nothing ran',
                hint="Run it as a command of its own. A policy is given as --policy NAME.",
            )


def _is_option(value: object) -> bool:
    return isinstance(value, str) and (value.startswith("--") or value in _SHORT_OPTIONS)


class StrictArgument(Argument):
    """An argument that does not take another option, or nothing at all, for its value."""

    def __init__(self, plain: Argument, task: Task[Any]) -> None:
        vars(self).update(vars(plain))
        # A function, because the parser deep-copies its arguments and would copy the task too.
        self._task: Callable[[], Task[Any]] = lambda: task
        # Otherwise `--policy $UNSET` passes for no option, and so for every policy.
        self.raw_value = None

    def __repr__(self) -> str:
        return f"--{self.names[0]}"

    def set_value(self, value: Any, cast: bool = True) -> None:
        if value in ("--help", "-h") and (program := running_program()):
            tasks = program.collection
            program.print_task_help(next(n for n in tasks.task_names if tasks[n] is self._task()))
            raise Exit
        if _is_option(value):
            raise ParseError(f"{self!r} needs a value, and {value} is an option")
        try:
            super().set_value(value, cast)
        except ValueError:
            number = "whole number" if self.kind is int else "number"
            raise ParseError(f"{self!r} takes a {number}, not {value!r}") from None
