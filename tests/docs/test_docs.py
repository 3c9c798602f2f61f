"""Runs the examples in README.md and docs/: each page in order, in a cluster of its own.

tests/docs/PAGE.sql, if there is one, runs first. An `sql` block goes to psql, and a `toml` block to
`pg-retention apply`. A comment on the line above a block changes that:

    <!-- not run: REASON -->
    <!-- fails: TEXT OF THE ERROR -->
    <!-- needs: EXTENSION -->      run it only where that is installed
    <!-- run -->                   run an `sh` block, in a folder that the page's blocks share
"""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

CHECKOUT = Path(__file__).parents[2]
SET_UP = CHECKOUT / "tests" / "docs"
PAGES = [*CHECKOUT.glob("README.md"), *sorted(CHECKOUT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^(?: *<!-- *(?P<mark>[^:\n]*?) *(?:: *(?P<argument>.*?) *)?-->\n)?"
    r" *```(?P<language>\w*)\n(?P<code>(?:.*\n)*?) *```$",
    re.MULTILINE,
)
COMMANDS = {
    "sql": "psql --no-psqlrc --quiet --set ON_ERROR_STOP=1 --file",
    "toml": "pg-retention apply --confirm --approval docs",
    "sh": "bash -e -o pipefail",
}


class Example(NamedTuple):
    line: int
    language: str
    code: str
    mark: str | None = None
    argument: str | None = None


def examples(text):
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("code"))
        mark, argument, language = block["mark"], block["argument"], block["language"]
        assert mark in (None, "not run", "fails", "needs", "run"), f"line {line}: unknown mark"
        assert argument or mark in (None, "run"), f"line {line}: say more after '{mark}:'"
        if mark != "not run" and (mark or language in ("sql", "toml")):
            yield Example(line, language, textwrap.dedent(block["code"]), mark, argument)


def run_examples(found, cluster, folder):
    program = folder / "bin" / "pg-retention"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m pg_retention "$@"\n')
    program.chmod(0o755)
    environment = cluster.environment() | {"PYTHONPATH": str(CHECKOUT)}
    environment["PATH"] = f"{program.parent}:{cluster.bindir}:{environment['PATH']}"
    for example in found:
        if example.mark == "needs" and not cluster.installation.has_extension(example.argument):
            assert example.argument in ("pg_cron", "pg_partman")
            continue
        # A page's later commands can refer to its latest TOML block as retention.toml.
        script = folder / f"retention.{example.language}"
        script.write_text(example.code)
        result = subprocess.run(
            [*COMMANDS[example.language].split(), script],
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


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page.read_text()))], ids=lambda page: page.stem
)
def test_the_examples_work(own_db, page, tmp_path):
    set_up = [Example(0, "sql", path.read_text()) for path in SET_UP.glob(f"{page.stem}.sql")]
    run_examples([*set_up, *examples(page.read_text())], own_db.cluster, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "```sql\nSELECT 1;\n```\n\n1. Then:\n\n   ```sql\n   SELECT 1 / 0;\n   ```\n",
        "<!-- fails: division by zero -->\n```sql\nSELECT 1;\n```\n",
        "<!-- fails: division by zero -->\n```sql\nSELECT nothing;\n```\n",
        "<!-- run -->\n```sh\nfalse | cat\n```\n",
    ],
)
def test_a_wrong_example_is_caught(cluster, tmp_path, text):
    with pytest.raises(AssertionError, match="the example at line"):
        run_examples(examples(text), cluster, tmp_path)


def test_links_lead_to_files_that_exist():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\(([^)#:\s]+)(?:#[^)]*)?\)", BLOCK.sub("", page.read_text()))
        if not (page.parent / link).exists()
    ]
    assert not broken
