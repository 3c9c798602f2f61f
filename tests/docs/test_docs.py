"""Runs the examples in README.md and docs/, each page in order, and checks the pages' links."""

import re

import pytest
from doc_examples import (
    BLOCK,
    CHECKOUT,
    PAGES,
    blocks,
    examples,
    handed_over,
    overlooked,
    run_examples,
    set_up_of,
)

README = CHECKOUT / "README.md"
ARCHITECTURE = "docs/contributing/architecture.md"
# A page that needs more than one plain server names the test that runs it.
RUN_BY = re.compile(r"^<!-- run by: (\S+) -->\n\n", re.MULTILINE)
# These would disturb the other tests of a shared cluster, or be disturbed by them.
WHOLE_CLUSTER = re.compile(r"EXTENSION.* pg_cron|CREATE ROLE|--all-databases|ALTER SYSTEM|createdb")


def is_run_here(page):
    text = page.read_text()
    return examples(text) and not RUN_BY.search(text)


def fixture_for(page, found):
    if page.stem == "managed":
        return "managed_db"
    return "own_db" if any(WHOLE_CLUSTER.search(example.code) for example in found) else "db"


@pytest.mark.parametrize("page", list(filter(is_run_here, PAGES)), ids=lambda page: page.stem)
def test_the_examples_work(page, cluster, request, tmp_path):
    found = [*set_up_of(page), *examples(page.read_text())]
    run_examples(found, request.getfixturevalue(fixture_for(page, found)), tmp_path)


def test_a_page_that_is_run_elsewhere_is_named_there():
    for page in PAGES:
        for test in RUN_BY.findall(page.read_text()):
            assert page.name in (CHECKOUT / test).read_text(), f"{test} does not read {page.name}"


def test_a_wrong_example_is_caught(db, tmp_path):
    for text in [
        "```sql\nSELECT 1;\n```\n\n1. Then:\n\n   ```sql\n   SELECT 1 / 0;\n   ```\n",
        "<!-- fails: division by zero -->\n```sql\nSELECT 1;\n```\n",
        "<!-- fails: division by zero -->\n```sql\nSELECT nothing;\n```\n",
        "<!-- prints -->\n```sql\nSELECT 2 + 2;\n```\n\n```text\n5\n```\n",
        "<!-- run -->\n```sh\nfalse | cat\n```\n",
        "<!-- run -->\n```python\nimport nothing\n```\n",
    ]:
        with pytest.raises(AssertionError, match="the example at line"):
            run_examples(examples(text), db, tmp_path)


def test_every_block_is_run_or_excused():
    lines = [f"{page.name}:{line}" for page in PAGES for line in overlooked(page.read_text())]
    assert not lines, "put <!-- run --> or <!-- not run: REASON --> above these blocks"


def test_the_readme_the_tutorial_and_the_guides_excuse_only_dockers_block():
    pages = [page for page in PAGES if page.parent.name not in ("reference", "contributing")]
    assert {"README", "tutorial", "installing"} <= {page.stem for page in pages}
    excused = [
        f"{page.name}:{block.line}"
        for page in pages
        for block in blocks(page.read_text())
        if block.mark == "not run" and "docker compose" not in block.code
    ]
    assert not excused, "have a test run these blocks, or take them out"


def test_what_a_block_names_does_run_it():
    for block in handed_over():
        file, _, test = block.argument.partition("::")
        source = (CHECKOUT / file).read_text()
        if file == ".ci/run":
            commands = {line.partition("#")[0].strip() for line in block.code.splitlines()}
            assert commands <= set(source.splitlines())
        else:
            body = re.search(rf"^def {test}\(.*?(?=\n\n\n|\Z)", source, re.MULTILINE | re.DOTALL)
            assert body and "blocks_for(request)" in body[0], block.argument


@pytest.mark.parametrize(
    ("text", "is_overlooked"),
    [
        ("```sh\nls\n```\n", True),
        ("```yaml\na: 1\n```\n", True),
        ("```\nls\n```\n", True),
        ("```text\npg-retention plan\n```\n", True),
        ("```text\n=# SELECT 1;\n```\n", True),
        ("```text\n(1 row)\n```\n", False),
        ("```sql\nSELECT 1;\n```\n", False),
        ("<!-- not run: it needs Docker -->\n```sh\ndocker ps\n```\n", False),
    ],
)
def test_a_block_that_nothing_runs_is_noticed(text, is_overlooked):
    assert bool(overlooked(text)) == is_overlooked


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


def test_the_architecture_page_names_files_that_exist():
    roots = ("", "sql/routines", "plpython/retention_planner", "pg_retention", "sql/forms/managed")
    named = re.findall(r"`([\w/]+\.(?:sql|py))`", prose(CHECKOUT / ARCHITECTURE))
    assert named
    assert [name for name in named if not any((CHECKOUT / r / name).exists() for r in roots)] == []


def test_the_readme_lists_every_page():
    contents = README.read_text().partition("\n## Manual\n")[2]
    names = [str(page.relative_to(CHECKOUT)) for page in PAGES if page != README]
    assert [name for name in names if f"]({name})" not in contents] == []
