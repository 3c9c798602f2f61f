"""The `pg-retention` program: the same tasks as `invoke` runs, without a tasks.py."""

import sys

from invoke.config import Config
from invoke.exceptions import Exit
from invoke.executor import Executor

from pg_retention import __version__, output
from pg_retention.command_line import manual, parsing
from pg_retention.errors import FAILED, Failure
from pg_retention.tasks import namespace


def main(argv: list[str] | None = None) -> None:
    words = (argv or sys.argv)[1:]
    # Wherever one of these stands, its user expects that nothing will run.
    if not words or words[0] == "help" or {"--help", "-h", "--list", "-l"} & {*words}:
        named = [parsing.TASKS[word] for word in words if word in parsing.TASKS]
        print(manual.of_task(named[0]) if named else manual.of_program())
    elif {"--version", "-V"} & {*words}:
        print(f"pg-retention {__version__}")
    else:
        sys.exit(_run(words))


def _run(words: list[str]) -> int:
    try:
        line = parsing.parse(words)
        config = Config(overrides={"run": {"dry": True}} if line.is_dry else {})
        Executor(namespace, config).execute((line.task, line.options))
    except Failure as failure:
        output.error(failure)
        return FAILED
    except Exit as end:
        return end.code
    return 0
