"""The text of --help."""

import inspect
import shutil
import textwrap

from invoke.parser.argument import Argument

from pg_retention.tasks import GROUPS
from pg_retention.tasks.base import OperatorTask, flag_of

_WIDEST = 100
_INDENT = 26
# What stands for an option's value, where its own name in capitals would not do.
_PLACEHOLDERS = {
    "approval": "REF",
    "as_of": "TIME",
    "batch_size": "N",
    "by": "COLUMN",
    "cancel": "REQUEST_ID",
    "clock_unit": "UNIT",
    "column": "NAME",
    "coverage": "HOLD_ID",
    "destdir": "DIR",
    "drop_key": "KEY",
    "due": "PERIOD",
    "env_file": "FILE",
    "env_prefix": "PREFIX",
    "every": "SECONDS",
    "from_": "FILE",
    "grace": "PERIOD",
    "html": "FILE",
    "keep": "NAME=PERIOD",
    "max_duration": "PERIOD",
    "max_wait": "PERIOD",
    "owner": "ROLE",
    "pg_config": "PATH",
    "policy": "NAME",
    "policy_ref": "REF",
    "reason": "TEXT",
    "replay": "FILE",
    "run_as": "ROLE",
    "save": "FILE",
    "since": "TIME",
    "target": "TABLE",
    "time_zone": "ZONE",
    "until": "TIME",
    "widen_key": "KEY",
    # In one task, these mean something else.
    "convert every": "PERIOD",
    "convert keep": "PERIOD",
}


def of_program() -> str:
    return "\n\n".join(
        [
            "Data retention for PostgreSQL, with legal holds and an audit.",
            "Usage: pg-retention TASK [OPTIONS]\n"
            "       pg-retention TASK --help\n"
            "       pg-retention --version",
            *(
                _section(title, {task.typed_name: task.summary for task in tasks}, indent=14)
                for title, tasks in GROUPS.items()
            ),
            "Exit status: 0 done, 1 refused or failed, 3 stopped with work left.",
        ]
    )


def of_task(task: OperatorTask) -> str:
    arguments = task.arguments_for([])
    bare = {_placeholder(task, a): a.help or "" for a in arguments if a.positional}
    options = {
        f"{flag_of(a)} {_placeholder(task, a) * a.takes_value}".strip(): a.help or ""
        for a in arguments
        if not a.positional
    }
    if task.takes_days:
        options["--NAME-days N"] = 'Short for --keep "NAME=N days", with - for _ in the name.'
    optional = [f"[{name.upper()}{'...' * (name in task.iterable)}]" for name in task.bare]
    usage = " ".join(["Usage: pg-retention", task.typed_name, *bare, *optional, "[OPTIONS]"])
    parts = [inspect.getdoc(task), usage, _section("Arguments", bare), _section("Options", options)]
    return "\n\n".join(filter(None, parts))


def _placeholder(task: OperatorTask, argument: Argument) -> str:
    name = str(argument.name)
    usual = _PLACEHOLDERS.get(name, "N" if argument.kind is int else name.upper())
    return _PLACEHOLDERS.get(f"{task.name} {name}", usual)


def _section(title: str, entries: dict[str, str], indent: int = _INDENT) -> str:
    width = max(min(shutil.get_terminal_size().columns, _WIDEST), 2 * indent)
    lines = [
        textwrap.fill(
            text,
            width,
            initial_indent=f"  {name}  ".ljust(indent),
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
        )
        for name, text in entries.items()
    ]
    return "\n".join([f"{title}:", *lines]) if lines else ""
