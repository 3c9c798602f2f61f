"""The examples of the guide to Citus."""

import pytest
from doc_examples import CHECKOUT, examples, run_examples
from running import count

pytestmark = pytest.mark.citus


def test_the_guide_runs_from_top_to_bottom(db, tmp_path):
    run_examples(examples((CHECKOUT / "docs/guides/citus.md").read_text()), db, tmp_path)
    assert db.column("SELECT tenant_id FROM orders") == [3]
    assert count(db, "archive.order_lines") == 9
