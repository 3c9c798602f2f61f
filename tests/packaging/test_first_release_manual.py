"""The examples in the manual of 0.1.0, and its policy files, still run on this version."""

import pytest
from command import run
from doc_examples import Example, examples, run_examples
from first_release import check_out

# The other pages have no examples, or need a cluster of their own.
PAGES = (
    *("audit", "command", "evidence", "holds", "inspecting", "partitions", "policies"),
    *("policy-file", "purging", "recipes", "recovery", "relations"),
)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    return check_out(folder, "docs", "tests/docs", "pg_retention/examples")


@pytest.mark.parametrize("page", PAGES)
def test_a_page(released, page, db, tmp_path):
    set_up = [Example(0, "sql", f.read_text()) for f in released.glob(f"tests/docs/{page}.sql")]
    found = examples((released / f"docs/{page}.md").read_text())
    assert found
    run_examples([*set_up, *found], db, tmp_path)


@pytest.mark.parametrize("name", ["platform", "operations"])
def test_a_policy_file(released, name, db):
    folder = released / "pg_retention/examples" / name
    db.execute((folder / "schema.sql").read_text())
    run(db, "apply", folder / "retention.toml", "--confirm")
    run(db, "apply", folder / "retention.toml", "--check")
