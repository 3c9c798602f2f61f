"""The safeguards against replaced definitions and against stalls that a sample misses."""

from ..safeguard import Safeguard, planner, sql

REPLACED = "declare/test_replaced_definitions.py::"
STALLS = "monitor/test_stalls.py::"
CLOCKLESS = "monitor/test_clockless.py::"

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
    Safeguard(
        "a purge that leaves a ring of expired rows is no success",
        planner("purge/passes"),
        "elif stayed.entangled and",
        "elif False and",
        "purge/test_going_together.py::test_a_ring_that_fits_in_no_batch_is_no_success[None]",
    ),
    Safeguard(
        "a ring across tables is a stall",
        planner("reports/keepers"),
        "readable) if policies else FALSE",
        "readable) if False else FALSE",
        "monitor/test_chains.py::test_a_ring_across_tables_is_a_stall[between0]",
    ),
    Safeguard(
        "a clock that most rows lack is a stall",
        planner("reports/clockless"),
        "if _is_soft_delete(policy, clock):",
        "if True:",
        f"{CLOCKLESS}test_rows_without_a_clock_that_come_later_show_after_a_purge[column]",
    ),
    Safeguard(
        "a row without a clock counts for its whole group",
        planner("reports/clockless"),
        "if clock and policy.group_by:",
        "if False:",
        f"{CLOCKLESS}test_one_row_without_a_clock_in_each_group[large]",
    ),
    Safeguard(
        "a purge's sample that has no row without a clock proves nothing",
        sql("reports/clockless"),
        "IF retention._blocks_of(policy) > counted_blocks THEN",
        "IF false THEN",
        f"{CLOCKLESS}test_a_few_rows_that_pass_the_filter_of_a_large_table",
    ),
    Safeguard(
        "rows without a clock are found where a sample has none of the policy's rows",
        planner("reports/clockless"),
        "if not is_thorough or blocks <= BLOCKS_READ:",
        "if True:",
        f"{CLOCKLESS}test_a_few_rows_that_pass_the_filter_of_a_large_table",
    ),
]
