"""From the words of a command line to one task and its options.

invoke's parser is too forgiving for a program that deletes: it takes an option for another's value,
and a stray word for a second task. Here every word must have a place, or nothing runs.
"""

import argparse
import re
from dataclasses import dataclass
from typing import Any, NoReturn

from invoke.parser.argument import Argument

from pg_retention.errors import Failure, suggestion
from pg_retention.tasks import namespace
from pg_retention.tasks.base import OperatorTask, flag_of

TASKS: dict[str, OperatorTask] = dict(namespace.tasks)
_DRY = ("--dry", "-R")


@dataclass(frozen=True)
class CommandLine:
    task: str
    options: dict[str, object]
    is_dry: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if lacking := re.fullmatch("argument (.*): expected one argument", message):
            raise Failure(
                f"{lacking[1]} needs a value",
                hint=f"A value that begins with a dash is written {lacking[1]}=VALUE.",
            )
        raise Failure(message)


def parse(words: list[str]) -> CommandLine:
    name = next((word for word in words if word not in _DRY), "")
    if name not in TASKS:
        _refuse_stray_dsn(name)
        hint = "The task comes first." if name.startswith("-") else suggestion(name, TASKS)
        raise Failure(f'there is no task "{name}"', hint=hint)
    rest = words.copy()
    rest.remove(name)
    end = rest.index("--") if "--" in rest else len(rest)
    arguments = TASKS[name].arguments_for(rest[:end])
    found, others = _parser(arguments).parse_known_args(rest[:end])
    for word in others:
        if re.match(r"-[-A-Za-z]\S*$", word):
            flag = word.partition("=")[0]
            raise Failure(
                f'{name} has no option "{flag}"', hint=suggestion(flag, map(flag_of, arguments))
            )
    options = {
        str(argument.name): _value(argument, given)
        for argument in arguments
        if (given := getattr(found, flag_of(argument))) is not None
    }
    words = _take_bare(TASKS[name], options, others + rest[end + 1 :])
    options |= _placed(name, arguments, options, words)
    return CommandLine(name, options, found.dry)


def _refuse_stray_dsn(word: str) -> None:
    """Any other word that has no place is quoted in its error."""
    from pg_retention.connection import may_have_password

    if may_have_password(word):
        raise Failure(
            "a connection string is out of place",
            hint="Give it after the task, in quotes, as --dsn 'STRING'.",
        )


def _parser(arguments: list[Argument]) -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument(*_DRY, action="store_true")
    # A positional argument may be given as an option too, as invoke has it.
    for argument in arguments:
        flag = flag_of(argument)
        parser.add_argument(flag, dest=flag, action="append" if argument.takes_value else "count")
    return parser


def _value(argument: Argument, given: list[str]) -> object:
    if argument.kind is bool:
        return True
    if argument.kind is list:
        return given
    if len(given) > 1:
        raise Failure(f"{flag_of(argument)} is given twice")
    try:
        return argument.kind(given[0])
    except ValueError:
        raise Failure(f'{flag_of(argument)} takes a whole number, not "{given[0]}"') from None


def _take_bare(task: OperatorTask, options: dict[str, Any], words: list[str]) -> list[str]:
    """Give words to the options that may go without their flag, and return the words left over."""
    for name in task.bare:
        if name in task.iterable:
            options[name], words = [*words, *options.get(name, ())], []
        elif words and name not in options:
            options[name], *words = words
    return words


def _placed(
    task: str, arguments: list[Argument], options: dict[str, object], words: list[str]
) -> dict[str, str]:
    """Give the bare words to the positional arguments that have no value yet."""
    places = [str(a.name) for a in arguments if a.positional and a.name not in options]
    if len(words) > len(places):
        _refuse_stray_dsn(words[len(places)])
        has_policy = any(argument.name == "policy" for argument in arguments)
        raise Failure(
            f'unexpected "{words[len(places)]}"',
            hint="Give one task" + ", and a policy as --policy NAME" * has_policy + ".",
        )
    if len(words) < len(places):
        raise Failure(
            f"{task} needs {' and '.join(places[len(words) :]).upper()}",
            hint=f'See "pg-retention {task} --help".',
        )
    return dict(zip(places, words, strict=True))
