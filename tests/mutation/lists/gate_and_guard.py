"""The safeguards of the hold gate, and of a table's guard."""

from ..safeguard import (
    Safeguard,
    planner,
    sql,
    trim_race,
)

WAITS = "holds/test_guard_waits.py::"
CHANGES = "holds/test_guard_changes.py::"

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
    Safeguard(
        "a hold's commit waits for guarded deletes",
        sql("guard/gate"),
        "PERFORM retention._close_guard_gate();",
        "",
        WAITS + "test_a_hold_does_not_commit_before_a_delete_that_missed_it",
    ),
    Safeguard(
        "a waiting hold lets guarded deletes pass",
        sql("guard/gate"),
        "milliseconds integer := 50;",
        "milliseconds integer := 0;",
        WAITS + "test_a_waiting_hold_stalls_no_other_delete_and_waits_for_the_open_one",
    ),
    Safeguard(
        "a table guard sees a hold that has not committed",
        sql("guard/gate"),
        "IF is_placing AND",
        "IF false AND",
        WAITS + "test_a_hold_that_stays_open_stops_only_its_own_rows[READ COMMITTED]",
    ),
    Safeguard(
        "a table guard uses no check that is out of date",
        sql("guard/trigger"),
        " AND c.changes = retention._guard_changes(root) ORDER BY c.planned_at DESC LIMIT 1;\n"
        "    IF FOUND",
        " ORDER BY c.planned_at DESC LIMIT 1;\n    IF FOUND",
        WAITS + "test_a_check_that_a_migration_planned_before_a_hold_is_not_used",
    ),
    Safeguard(
        "a table guard's check does not run as its author's heir",
        sql("guard/trigger"),
        "= c.routine_owner\n",
        "> 0\n",
        CHANGES + "test_a_guard_outlasts_its_author[reassigned]",
    ),
    Safeguard(
        "a table guard follows renames",
        sql("guard/facts"),
        "PERFORM retention._copy_with_new_names();",
        "",
        CHANGES + "test_renames_before_and_after_a_restore_are_followed",
    ),
    Safeguard(
        "a table guard refuses to drop held rows",
        sql("guard/ddl"),
        "PERFORM retention._refuse_loss_by_ddl();",
        "NULL;",
        CHANGES + "test_a_partition_with_held_rows_cannot_be_detached_concurrently_or_dropped",
    ),
]
