"""The examples of docs/guides/timescaledb.md."""

import pytest
from doc_examples import CHECKOUT, examples, run_examples

pytestmark = pytest.mark.timescaledb


def test_the_examples_of_the_guide_run(db, tmp_path):
    run_examples(examples((CHECKOUT / "docs/guides/timescaledb.md").read_text()), db, tmp_path)
    assert db.column("SELECT state FROM retention.erasures") == ["done"]
