"""Completion scripts. They list the tasks and options, so a Tab starts no Python."""

import shlex
from collections.abc import Sequence

from pg_retention.tasks.base import OperatorTask, flag_of

_BASH = """\
_pg_retention() {{
    local words
    if [ "$COMP_CWORD" -eq 1 ]; then
        words='{tasks} --help --version'
    elif [[ ${{COMP_WORDS[COMP_CWORD]}} == -* ]]; then
        case ${{COMP_WORDS[1]}} in
{cases}
        esac
    fi
    COMPREPLY=($(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _pg_retention pg-retention"""

_ZSH = """\
_pg_retention() {{
    if (( CURRENT == 2 )); then
        compadd -- {tasks} --help --version
    elif [[ $PREFIX == -* ]]; then
        case $words[2] in
{cases}
        esac
    else
        _files
    fi
}}
compdef _pg_retention pg-retention"""


def bash(tasks: Sequence[OperatorTask]) -> str:
    return _filled(_BASH, "words='{}'", tasks)


def zsh(tasks: Sequence[OperatorTask]) -> str:
    return _filled(_ZSH, "compadd -- {}", tasks)


def _filled(script: str, offer: str, tasks: Sequence[OperatorTask]) -> str:
    def case(task: OperatorTask) -> str:
        flags = [flag_of(a) for a in task.arguments_for([]) if not a.positional]
        return f"            {task.typed_name}) {offer.format(' '.join([*flags, '--help']))} ;;"

    names = " ".join(task.typed_name for task in tasks)
    return script.format(tasks=names, cases="\n".join(map(case, tasks)))


def fish(tasks: Sequence[OperatorTask]) -> str:
    lines = []
    for task in tasks:
        name = task.typed_name
        lines.append(["-f", "-n", "__fish_use_subcommand", "-a", name, "-d", task.summary])
        lines += [
            [
                *("-n", f"__fish_seen_subcommand_from {name}", "-l", argument.names[0]),
                *["-r"] * argument.takes_value,
                *("-d", argument.help or ""),
            ]
            for argument in task.arguments_for([])
            if not argument.positional
        ]
    return "\n".join(shlex.join(["complete", "-c", "pg-retention", *line]) for line in lines)


SCRIPTS = {"bash": bash, "zsh": zsh, "fish": fish}
