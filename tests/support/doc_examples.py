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
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^(?: *<!-- *(?P<mark>[^:\n]*?) *(?:: *(?P<argument>.*?) *)?-->\n)?"
    r" *```(?P<language>\w*)\n(?P<code>(?:.*\n)*?) *```$",
    re.MULTILINE,
)
MARKED_TO_RUN = ("fails", "needs", "run", "prints")
MARKS = (None, "not run", "run by", *MARKED_TO_RUN)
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
    return block.mark in MARKED_TO_RUN if block.mark else block.language in RUN_UNASKED


def examples(text):
    return [block for block in blocks(text) if _is_run(block)]


def handed_over():
    """The blocks that name what runs them."""
    return [b for page in PAGES for b in blocks(page.read_text()) if b.mark == "run by"]


def blocks_for(request):
    """The blocks that name the calling test, in the manual's order."""
    test = f"{request.path.relative_to(CHECKOUT)}::{request.node.originalname}"
    found = [block for block in handed_over() if block.argument == test]
    assert found, f"no block is run by {test}"
    return found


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


def at_home_in(folder, environment):
    """The environment, changed so that no program reads or writes the developer's own files."""
    (home := folder / "home").mkdir(exist_ok=True)
    kept = {name: value for name, value in environment.items() if not name.startswith("XDG_")}
    return kept | {"HOME": str(home)}


def run_examples(found, db, folder):
    """Run each in `folder`, with psql, pg-retention and $DATABASE_URL leading to `db`."""
    cluster, program = db.cluster, folder / "bin" / "pg-retention"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pg_retention "$@"\n')
    program.chmod(0o755)
    environment = at_home_in(folder, cluster.environment(db.name, db.user))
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
