import re

import pytest

from mutation.lists import SAFEGUARDS
from mutation.safeguard import CHECKOUT


@pytest.mark.parametrize("safeguard", SAFEGUARDS, ids=lambda safeguard: safeguard.name)
def test_each_safeguard_and_its_test_are_still_where_invoke_mutate_looks(safeguard):
    assert safeguard.removed_from(CHECKOUT) != (CHECKOUT / safeguard.file).read_text()
    file, _, name = safeguard.test.partition("::")
    assert f"def {name.partition('[')[0]}(" in (CHECKOUT / "tests" / file).read_text()


def test_the_guarantees_page_names_only_tests_that_exist():
    named = set(
        re.findall(r"`(test_\w+)`", (CHECKOUT / "docs/reference/guarantees.md").read_text())
    )
    sources = "".join(path.read_text() for path in (CHECKOUT / "tests").rglob("test_*.py"))
    assert named
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()
