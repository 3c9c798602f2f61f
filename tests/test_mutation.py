import pytest
from mutation.guards import CHECKOUT, GUARDS


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.name)
def test_each_guard_and_its_test_are_still_where_invoke_mutate_looks(guard):
    assert guard.removed_from(CHECKOUT) != (CHECKOUT / guard.file).read_text()
    file, _, name = guard.test.partition("::")
    assert f"def {name.partition('[')[0]}(" in (CHECKOUT / "tests" / file).read_text()
