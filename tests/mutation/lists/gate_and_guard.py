"""The safeguards of the hold gate, and of a table's guard."""

from ..safeguard import (
    Safeguard,
    planner,
    sql,
    trim_race,
)

WAITS = "holds/test_guard_waits.py::"
UPDATES = "holds/test_guard_updates.py::"
UNPLANNED = "holds/test_guard_without_planner.py::"
MANAGED = "operate/test_managed_safeties.py::"
DEFINITIONS = "holds/test_guard_definitions.py::"
INDIRECT = "holds/test_indirect_losses.py::"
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
        "retention._pass_guard_gate(may_probe => row_count <= few,"
        " may_be_late => command <> 'TRUNCATE');",
        "'passed';",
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
        sql("guard/reasons"),
        "changes = retention._guard_changes(rel)\n",
        "true\n",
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
    Safeguard(
        "a table guard refuses an update that frees a row",
        planner("purge/guard"),
        "lost_own_cover(scope, rows, old),",
        "",
        UPDATES + "test_only_an_update_that_frees_a_covered_row_is_refused",
    ),
    Safeguard(
        "a table guard keeps a key that rows rely on",
        sql("guard/upkeep"),
        "PERFORM retention._refuse_lost_keys();",
        "",
        UPDATES + "test_a_key_that_covered_rows_rely_on_stays",
    ),
    Safeguard(
        "a table guard notices a migration with no event trigger",
        sql("guard/reasons"),
        "catalog_mark = retention._catalog_mark(owners)",
        "true",
        UNPLANNED + "test_a_new_key_keeps_only_the_rows_that_use_it",
    ),
    Safeguard(
        "a refitted guard honours a newer hold",
        sql("guard/refit"),
        "fitted.new_reasons := retention._new_reasons(fitted);",
        "",
        UNPLANNED + "test_a_new_partition_and_a_hold_on_it_bind_before_the_next_tick",
    ),
    Safeguard(
        "a hold waits for deletes that passed beside the last one",
        sql("guard/gate"),
        "PERFORM pg_advisory_xact_lock(1919251557, 5);",
        "",
        WAITS + "test_deletes_that_keep_overlapping_do_not_starve_a_hold",
    ),
    Safeguard(
        "a stored trim serves only for the kinds that it knows",
        sql("purge/stored_trims"),
        "c.choice -> 'kinds' @> held AND ",
        "",
        "purge/test_stored_trims.py::test_a_trim_follows_new_holds_and_partitions_without_python[db]",
    ),
    Safeguard(
        "a new address pauses a managed database",
        sql("holds/restore_detection"),
        "retention._is_managed() AND",
        "false AND",
        MANAGED + "test_a_database_pauses_when_it_is_reached_at_a_new_address",
    ),
    Safeguard(
        "a guard notices a replaced function",
        sql("guard/reasons"),
        "retention._definitions_near(blank.owners);",
        "'[]';",
        DEFINITIONS + "test_a_replaced_subject_keeps_every_row_while_its_kind_is_held[managed_db]",
    ),
    Safeguard(
        "a guard's plan leaves out a replaced function",
        planner("purge/guard_facts"),
        ' or expression.get("replaced")',
        "",
        DEFINITIONS + "test_a_replaced_filter_keeps_the_young_rows_until_the_old_view_is_back",
    ),
    Safeguard(
        "a guard looks for a replacement after its check",
        sql("guard/definitions"),
        "RETURN retention._first_replaced(checked.relies_on) IS NOT NULL;",
        "RETURN false;",
        DEFINITIONS + "test_a_replacement_during_the_check_or_after_the_snapshot_frees_no_row",
    ),
    Safeguard(
        "a late statement is checked again at its commit",
        sql("guard/late"),
        "PERFORM retention._check_again(kept);",
        "NULL;",
        WAITS + "test_open_deletes_that_came_later_keep_no_declaration_waiting",
    ),
    Safeguard(
        "a late statement keeps no hold waiting",
        sql("guard/gate"),
        "PERFORM pg_advisory_xact_lock(1919251557, 6);",
        "",
        WAITS + "test_open_deletes_that_came_later_keep_no_declaration_waiting",
    ),
    Safeguard(
        "a lost key stops its policies",
        sql("holds/covering_keys"),
        "FOR lost IN SELECT * FROM retention._lost_keys(tables) LOOP",
        "FOR lost IN SELECT * FROM retention._lost_keys('{}') LOOP",
        "holds/test_lost_keys.py::test_a_lost_key_stops_the_policy_until_something_takes_its_place"
        "[dropped]",
    ),
    Safeguard(
        "a subject's function counts as reading its tables",
        sql("declare/subjects"),
        "retention._with_function_reads(new.compiled, new.search_path);",
        "new.compiled;",
        INDIRECT + "test_no_policy_empties_the_table_that_a_subjects_function_reads[quoted]",
    ),
    Safeguard(
        "a trigger's DDL is watched",
        sql("purge/writes"),
        "ELSE moved.deleted END > 0",
        "ELSE moved.deleted END < 0",
        INDIRECT
        + "test_a_trigger_drops_no_column_and_detaches_no_partition_of_held_rows[DROP body]",
    ),
    Safeguard(
        "trims stop when no tick writes their lines",
        sql("purge/trim"),
        "RETURN NOT retention._log_queue_is_overdue();",
        "RETURN true;",
        "purge/test_stored_trims.py::"
        "test_lines_that_no_tick_writes_show_in_status_and_do_not_pile_up[managed_db]",
    ),
]
