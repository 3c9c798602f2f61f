"""What keeps statements from taking quadratic time under wrong statistics."""

from ..safeguard import Safeguard, planner

_TEST = "purge/test_statistics.py::test_rows_are_not_compared_in_pairs"

SAFEGUARDS = [
    Safeguard(
        "a set is padded for a join that no index serves",
        planner("rules/row_sets"),
        "if self.is_looked_up(step):",
        "if True:",
        f"{_TEST}[protect-analyzed_before_any_row_expired]",
    ),
    Safeguard(
        "a table that looks empty is hashed",
        planner("rules/hold_scope"),
        "table.oid in self.underestimated",
        "False",
        f"{_TEST}[self-never_analyzed]",
    ),
]
