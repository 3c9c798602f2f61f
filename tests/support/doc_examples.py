"""Finds the examples in a page of the manual, and runs them.

docs/contributing/testing.md explains the comments that say how a block is run.
"""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[2]
SET_UP = CHECKOUT / "tests" / "docs"
BLOCK = re.compile(
    r"^(?: *<!-- *(?P<mark>[^:\n]*?) *(?:: *(?P<argument>.*?) *)?-->\n)?"
    r" *```(?P<language>\w*)\n(?P<code>(?:.*\n)*?) *```$",
    re.MULTILINE,
)
MARKS = (None, "not run", "fails", "needs", "run", "prints")
COMMANDS = {
    "sql": ["psql", "--no-psqlrc", "--quiet", "--set", "ON_ERROR_STOP=1", "--file"],
    "toml": ["pg-retention", "apply", "--confirm", "--approval", "docs"],
    "sh": ["bash", "-e", "-o", "pipefail"],
    "python": [sys.executable],
}
# The others can reach beyond the test's database, so they run only where a comment says so.
RUN_UNASKED = ("sql", "toml")
OUTPUT = ("text", "json")
_LOOKS_LIKE_INPUT = re.compile(r"^ *(pg-retention |psql |SELECT |CALL |DROP |\w*=[#>] )", re.M)


class Example(NamedTuple):
    line: int
    language: str
    code: str
    mark: str | None = None
    argument: str | None = None


def blocks(text):
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("code"))
        mark, argument = block["mark"], block["argument"]
        assert mark in MARKS, f"line {line}: unknown mark"
        if mark == "prints":
            argument = BLOCK.search(text, block.end())["code"]
        assert argument or mark in (None, "run"), f"line {line}: say more after '{mark}:'"
        yield Example(line, block["language"], textwrap.dedent(block["code"]), mark, argument)


def _is_run(block):
    return block.mark != "not run" and bool(block.mark or block.language in RUN_UNASKED)


def examples(text):
    return [block for block in blocks(text) if _is_run(block)]


def overlooked(text):
    """The lines of the blocks that are not run, not excused, and not the output of another."""
    return [
        block.line
        for block in blocks(text)
        if not (block.mark or _is_run(block))
        and (block.language not in OUTPUT or _LOOKS_LIKE_INPUT.search(block.code))
    ]


def set_up_of(page):
    return [Example(0, "sql", path.read_text()) for path in SET_UP.glob(f"{page.stem}.sql")]


def sections(page):
    """The text under each heading of the second or third level."""
    parts = re.split(r"^###? ", page.read_text(), flags=re.MULTILINE)[1:]
    return {part.partition("\n")[0]: part for part in parts}


def run_examples(found, db, folder):
    """Run each in `folder`, with psql, pg-retention and $DATABASE_URL leading to `db`."""
    cluster, program = db.cluster, folder / "bin" / "pg-retention"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pg_retention "$@"\n')
    program.chmod(0o755)
    environment = cluster.environment(db.name, db.user)
    environment["PATH"] = f"{program.parent}:{cluster.bindir}:{environment['PATH']}"
    environment |= {"PYTHONPATH": str(CHECKOUT), "DATABASE_URL": db.dsn}
    for example in found:
        if example.mark == "needs" and not cluster.installation.has_extension(example.argument):
            assert example.argument in ("pg_cron", "pg_partman")
            continue
        # A page's later commands can refer to its latest TOML block as retention.toml.
        script = folder / f"retention.{example.language}"
        script.write_text(example.code)
        result = subprocess.run(
            [*COMMANDS[example.language], script],
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        report = f"the example at line {example.line}:\n{example.code}\n{result.stdout}"
        if example.mark == "fails":
            assert result.returncode and example.argument in result.stdout, report
        else:
            assert result.returncode == 0, report
        if example.mark == "prints":
            assert " ".join(example.argument.split()) in " ".join(result.stdout.split()), report
