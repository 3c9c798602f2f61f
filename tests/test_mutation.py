import re

import pytest
from mutation.guards import CHECKOUT, GUARDS


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.name)
def test_each_guard_and_its_test_are_still_where_invoke_mutate_looks(guard):
    assert guard.removed_from(CHECKOUT) != (CHECKOUT / guard.file).read_text()
    file, _, name = guard.test.partition("::")
    assert f"def {name.partition('[')[0]}(" in (CHECKOUT / "tests" / file).read_text()


def test_the_guarantees_page_names_only_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (CHECKOUT / "docs" / "guarantees.md").read_text()))
    sources = "".join(path.read_text() for path in (CHECKOUT / "tests").rglob("test_*.py"))
    assert named
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()
