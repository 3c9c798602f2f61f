"""The safeguards against replaced definitions and against stalls that a sample misses."""

from ..safeguard import Safeguard, planner, sql

REPLACED = "declare/test_replaced_definitions.py::"
STALLS = "monitor/test_stalls.py::"

SAFEGUARDS = [
    Safeguard(
        "a replaced function stops its policy",
        planner("model/expression"),
        "if self.replaced:",
        "if False:",
        f"{REPLACED}test_a_replaced_function_frees_no_row_until_it_is_approved[subject]",
    ),
    Safeguard(
        "a replaced function needs an approval",
        sql("declare/policies"),
        "|| retention._replacements(old.compiled)",
        "",
        f"{REPLACED}test_a_replaced_function_widens_no_purge_until_it_is_approved[by_string(id)]",
    ),
    Safeguard(
        "a replaced function takes back the open batch",
        sql("compile/definitions"),
        "SELECT r.row_version",
        "SELECT ''",
        f"{REPLACED}test_a_function_that_is_replaced_while_a_batch_waits_takes_nothing",
    ),
    Safeguard(
        "a finished purge is followed by a search for kept rows",
        sql("operate/work"),
        "PERFORM retention._record_stalls(run_id);",
        "",
        f"{STALLS}test_one_kept_row_in_a_large_table_with_no_index_until_a_purge_has_taken_it",
    ),
]
