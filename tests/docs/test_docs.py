"""Runs the examples in README.md and docs/: each page in order, in a cluster of its own.

tests/docs/PAGE.sql, if there is one, runs first. An `sql` block goes to psql, and a `toml` block to
`pg-retention apply`. A comment on the line above a block changes that:

    <!-- not run: REASON -->
    <!-- fails: TEXT OF THE ERROR -->
    <!-- needs: EXTENSION -->      run it only where that is installed
    <!-- run -->                   run an `sh` block, in a folder that the page's blocks share
    <!-- prints -->                its output must have the lines of the `text` block after it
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
MARKS = (None, "not run", "fails", "needs", "run", "prints")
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
        assert mark in MARKS, f"line {line}: unknown mark"
        if mark == "prints":
            argument = BLOCK.search(text, block.end())["code"]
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
        if example.mark == "prints":
            assert " ".join(example.argument.split()) in " ".join(result.stdout.split()), report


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
        "<!-- prints -->\n```sql\nSELECT 2 + 2;\n```\n\n```text\n5\n```\n",
        "<!-- run -->\n```sh\nfalse | cat\n```\n",
    ],
)
def test_a_wrong_example_is_caught(cluster, tmp_path, text):
    with pytest.raises(AssertionError, match="the example at line"):
        run_examples(examples(text), cluster, tmp_path)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings_that_exist():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#:\s]*)(?:#([^)]*))?\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
