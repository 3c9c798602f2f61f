"""The safeguards of the hold gate, and of a table's guard."""

from ..safeguard import (
    Safeguard,
    planner,
    sql,
    trim_race,
)

SAFEGUARDS = [
    Safeguard(
        "a hold closes the gate",
        sql("holds/gate"),
        "PERFORM pg_advisory_xact_lock(1919251557, 0);",
        "",
        "concurrency/test_contention.py::test_a_hold_waits_for_the_open_batch_and_binds_the_next"
        "[delete-read_committed]",
    ),
    Safeguard(
        "a hold is flushed",
        sql("holds/gate"),
        "SET LOCAL synchronous_commit = local;",
        "",
        "concurrency/test_contention.py::test_a_hold_outlives_a_crash_even_where_commits_are_asynchronous",
    ),
    Safeguard(
        "a trim notices a hold that it cannot see",
        sql("holds/gate"),
        "PERFORM retention._assert_fresh_snapshot();",
        "",
        trim_race("hold_on_row"),
    ),
    Safeguard(
        "a table guard passes the gate",
        sql("guard/trigger"),
        "is_placing := retention._pass_guard_gate();",
        "is_placing := false;",
        "holds/test_guard.py::test_a_delete_waits_for_a_hold_that_is_being_placed",
    ),
    Safeguard(
        "a table guard checks what a purge's triggers delete",
        sql("security/own_statements"),
        " AND s.trigger_depth = pg_trigger_depth() - 1",
        "",
        "holds/test_guard.py::test_a_purge_is_not_checked_again_but_what_its_triggers_do_is",
    ),
    Safeguard(
        "a table guard checks what a policy's functions delete",
        sql("security/run_as_author"),
        "context -> 'may_write' = 'true'",
        "false",
        "holds/test_guard.py::test_a_function_in_a_policy_cannot_delete_past_a_guard",
    ),
    Safeguard(
        "a table guard closes again after our own statement",
        sql("security/run_as_author"),
        "PERFORM retention._end_own_statement();",
        "NULL;",
        "holds/test_guard.py::test_a_trim_does_not_open_the_guard_for_the_rest_of_its_transaction",
    ),
    Safeguard(
        "a table guard locks owners under an old snapshot",
        planner("purge/guard"),
        '" FOR SHARE OF t" if lock else ""',
        '""',
        "holds/test_guard.py::test_an_old_snapshot_cannot_miss_a_hold_or_a_new_owner[SERIALIZABLE]",
    ),
]
