"""Each guard: its text, what stands there without it, and the test that must then fail."""

from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Guard:
    name: str
    file: str
    text: str
    without: str
    test: str
    # A condition that would notice the guard's absence and stop everything.
    self_check: str = ""

    def removed_from(self, root):
        """Return the file's text without the guard."""
        source = (root / self.file).read_text()
        if self.text not in source:
            raise LookupError(f"{self.file} no longer has {self.text!r}")
        return source.replace(self.text, self.without).replace(self.self_check, "")


def _sql(name):
    return f"sql/routines/{name}.sql"


def _planner(name):
    return f"plpython/retention_planner/{name}.py"


def _purge_race(case, level="read_committed"):
    return f"test_races.py::test_a_purge_yields_to_a_change_that_commits_under_it[{case}-{level}]"


def _trim_race(rival):
    test = "test_a_trim_yields_to_a_change_that_is_open_or_newer_than_its_snapshot"
    return f"test_races.py::{test}[trim-{rival}-repeatable_read]"


def _drop_race(rival):
    test = "test_a_drop_yields_to_a_change_that_commits_under_it"
    return f"test_partition_races.py::{test}[{rival}-read_committed]"


def _listing_race(change):
    test = "test_the_audit_names_the_rows_that_went_and_not_those_listed"
    return f"test_reading_ahead.py::{test}[{change}]"


def _leak(fault):
    return f"test_no_leak.py::test_an_error_shows_no_row_content_anywhere[{fault}]"


GUARDS = [
    Guard(
        "a batch passes the gate",
        _sql("running/step"),
        "PERFORM retention._pass_gate();",
        "",
        _purge_race("delete-hold_on_row"),
    ),
    Guard(
        "a trim passes the gate",
        _sql("running/trim"),
        "retention._pass_gate_inline(wait => false)",
        "true",
        "test_races.py::test_a_trim_yields_to_a_change_that_is_open_or_newer_than_its_snapshot"
        "[trim-hold_on_row-read_committed]",
    ),
    Guard(
        "a move out of the default partition passes the gate",
        _sql("partitions/default"),
        "PERFORM retention._pass_gate();",
        "NULL;",
        "test_partition_default.py::"
        "test_rows_do_not_move_past_a_hold_that_is_being_placed_on_their_partition",
    ),
    Guard(
        "the audit's expiry passes the gate",
        _sql("audit_expiry"),
        "PERFORM retention._pass_gate();",
        "",
        "test_audit_record.py::test_the_audit_does_not_expire_past_a_hold_that_is_being_placed",
    ),
    Guard(
        "a hold closes the gate",
        _sql("gate"),
        "PERFORM pg_advisory_xact_lock(1919251557, 0);",
        "",
        "test_contention.py::test_a_hold_waits_for_the_open_batch_and_binds_the_next"
        "[delete-read_committed]",
    ),
    Guard(
        "held ids are gathered again while the gate's last closer is open",
        _sql("running/held_ids"),
        " OR NOT pg_visible_in_snapshot(last_closer, pg_current_snapshot())",
        "",
        "test_holds.py::test_a_run_sees_a_hold_whose_transaction_had_closed_the_gate_before",
    ),
    Guard(
        "a hold is flushed",
        _sql("gate"),
        "SET LOCAL synchronous_commit = local;",
        "",
        "test_contention.py::test_a_hold_outlives_a_crash_even_where_commits_are_asynchronous",
    ),
    Guard(
        "the forced isolation level",
        _sql("running/run"),
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;",
        "",
        _purge_race("delete-hold_on_row", "repeatable_read"),
    ),
    Guard(
        "a trim notices a hold that it cannot see",
        _sql("gate"),
        "PERFORM retention._assert_fresh_snapshot();",
        "",
        _trim_race("hold_on_row"),
    ),
    Guard(
        "a trim reads the latest catalog",
        _sql("running/batch"),
        "retention._latest_facts(",
        "retention._facts(",
        _trim_race("cascading_key_added"),
    ),
    Guard(
        "a trim on an old snapshot trusts no unlocked row",
        _sql("running/trim"),
        "(batch -> 'reads_unlocked_rows')::boolean",
        "false",
        _trim_race("keyless_reference_added"),
    ),
    Guard(
        "the schema is read again under the batch's locks",
        _sql("running/batch"),
        "IS DISTINCT FROM facts THEN",
        "IS NULL THEN",
        _purge_race("delete-cascading_key_added"),
    ),
    Guard(
        "a changed policy stops its run",
        _sql("running/step"),
        "retention._declarations_version() <>",
        "0 >",
        _purge_race("delete-policy_lengthened"),
    ),
    Guard(
        "a pause stops a run",
        _sql("running/step"),
        "ELSIF retention._paused_because(stage.policy) IS NOT NULL",
        "ELSIF false",
        _purge_race("delete-policy_paused"),
    ),
    Guard(
        "the repeated test",
        _planner("batch"),
        "where = all_of(narrowed, not_true(scene.matched(table)))",
        "where = f't.id IN (SELECT t.id {statement.scan(table, narrowed)})'",
        _purge_race("delete-row_made_live"),
    ),
    Guard(
        "the rows that a verdict relies on are locked",
        _planner("batch"),
        "if verdict.relied_on:",
        "if False:",
        _purge_race("delete-owner_subject_changed"),
    ),
    Guard(
        "a cascaded row is tested as it is deleted",
        _planner("verdicts"),
        "if route and is_checked_on_delete(scene, table):",
        "if False:",
        _purge_race("cascade-child_subject_changed"),
    ),
    Guard(
        "only listed versions of rows are deleted",
        _planner("changes"),
        "all_of(where, _SETTLED)",
        "where",
        _listing_race("subject_changed"),
    ),
    Guard(
        "as many rows go as were listed",
        _sql("running/change"),
        "IF changed <> change.affected THEN",
        "IF false THEN",
        _listing_race("deleted"),
    ),
    Guard(
        "as many children go as were counted",
        _sql("running/change"),
        "PERFORM retention._abort_batch('RT010') FROM",
        "PERFORM FROM",
        "test_reading_ahead.py::"
        "test_the_audit_counts_the_children_that_went_and_not_those_counted[deleted-on]",
    ),
    Guard(
        "a parent is locked if its verdict reads other rows",
        _planner("ahead"),
        "not any(e.may_vary",
        "not any(False",
        "test_reading_ahead.py::"
        "test_a_parent_whose_clock_is_on_its_children_sees_one_that_replaces_another",
    ),
    Guard(
        "the newest versions are locked",
        _planner("locking"),
        'f"FOR {mode} OF t{',
        '"" if mode == "SHARE" else f"FOR {mode} OF t{',
        _purge_race("newest-newest_deleted"),
    ),
    Guard(
        "a batch waits for writers of keyless children",
        _sql("running/batch"),
        "PERFORM retention._wait_for_writers(batch -> 'keyless_children');",
        "",
        _purge_race("link-held_child_added"),
    ),
    Guard(
        "a batch waits for writers of a group",
        _sql("running/batch"),
        "PERFORM retention._wait_for_writers(batch -> 'group_tables');",
        "",
        _purge_race("group-member_added"),
    ),
    Guard(
        "a torn group is taken back",
        _sql("running/batch"),
        "IF torn <> '{}' THEN",
        "IF false THEN",
        _purge_race("group-member_made_live"),
    ),
    Guard(
        "a partition is locked before it is judged",
        _sql("partitions/drop"),
        "%s IN SHARE MODE'",
        "%s IN ACCESS SHARE MODE'",
        _drop_race("held_row_added"),
    ),
    Guard(
        "a partition's owners are locked",
        _planner("partitions/dropping"),
        "if scene.covering_owners(scene.table):",
        "if False:",
        _drop_race("owner_subject_changed"),
    ),
    Guard(
        "a sibling with a hold of its own is among a partition's facts",
        _sql("partitions/siblings"),
        "(is_referenced AND",
        "(false AND",
        "test_partition_siblings.py::"
        "test_a_hold_on_a_sibling_keeps_the_child_that_both_partitions_own[table]",
    ),
    Guard(
        "a plan id keeps what was held",
        _sql("holds"),
        "OR h.released_xid >=",
        "OR false AND h.released_xid >=",
        "test_contention.py::test_a_plan_id_keeps_what_was_held_when_it_was_made"
        "[open during the plan-delete]",
    ),
    Guard(
        "a stale link is noticed at any height",
        _planner("scene"),
        "self.graph.check_links(owner)",
        "pass",
        "test_hold_reach.py::test_a_stale_link_far_above_a_table_stops_its_policy",
    ),
    Guard(
        "a half-detached partition stops what its keys reach",
        _planner("graph"),
        "if end.is_detaching:",
        "if False:",
        "test_hold_reach.py::test_a_key_of_a_half_detached_partition_stops_its_parents_policy",
    ),
    Guard(
        "what a subject's subquery reads is kept",
        _planner("fitness"),
        "in scene.catalog.held_readers:",
        "in ():",
        "test_hold_reach.py::"
        "test_a_policy_stops_once_a_hold_relies_on_a_subquery_declared_after_it",
    ),
    Guard(
        "a renamed table's hold outlives a restore",
        _sql("renames"),
        "r.declared_oid = declared",
        "false",
        "test_hold_reach.py::test_a_copy_keeps_a_policy_stopped_while_a_childs_subject_is_stale",
    ),
    Guard(
        "the caller's settings are shut out",
        "sql/privileges.sql",
        "SELECT retention._pin_settings();",
        "",
        "test_session_settings.py::"
        "test_holds_bind_and_names_keep_their_spelling[standard_conforming_strings]",
    ),
    Guard(
        "no cursor is left to run at commit",
        _sql("runner"),
        "IF NOT retention._held_cursors() <@ cursors THEN",
        "IF false THEN",
        "test_expression_rights.py::"
        "test_an_expression_cannot_leave_a_cursor_to_run_at_the_callers_commit",
    ),
    Guard(
        "row security is off",
        _sql("runner"),
        "row_security",
        "enable_gathermerge",  # Turns off, and checks, something harmless instead.
        "test_contention.py::test_row_security_fails_a_purge_rather_than_hide_a_held_child",
    ),
    Guard(
        "keys and triggers are on",
        _sql("runner"),
        "SET session_replication_role = origin",
        "",
        "test_contention.py::test_keys_and_triggers_act_even_in_a_replica_session[set_null]",
    ),
    Guard(
        "statements run as their author",
        _sql("runner"),
        "ALTER FUNCTION %1$s OWNER TO %2$I;",
        "",
        "test_access.py::test_a_policy_keeps_its_authors_rights_when_a_superuser_runs_it",
        self_check=" AND r.rolname = author",
    ),
    Guard(
        "a plan cannot write",
        _sql("runner"),
        "SET LOCAL transaction_read_only = on;",
        "",
        "test_purge.py::test_an_expression_cannot_write_during_a_plan",
    ),
    Guard(
        "the audit",
        _sql("running/batch"),
        "PERFORM retention._record(",
        "PERFORM ROW(",
        _purge_race("cascade-row_made_live"),
    ),
    Guard(
        "the log check",
        _planner("logfile"),
        'with refusing("write", path),',
        "with suppress(OSError),",
        "test_contention.py::test_nothing_goes_unless_it_is_recorded[log-delete]",
    ),
    Guard(
        "errors are withheld",
        _sql("runner"),
        "'The original message is withheld, since it may quote row content.'",
        "SQLERRM",
        _leak("cast_in_trim"),
    ),
    Guard(
        "deferred checks run inside the batch",
        _sql("runner"),
        "'SET CONSTRAINTS ALL IMMEDIATE'",
        "'SELECT'",
        _leak("deferred_trigger"),
    ),
    Guard(
        "a failed policy fails the call",
        _sql("running/run"),
        "    IF failures IS NOT NULL THEN\n",
        "    IF false THEN\n",
        _leak("raise_P0001"),
    ),
    Guard(
        "a table guard passes the gate",
        _sql("guard/trigger"),
        "    PERFORM retention._pass_gate_inline(wait => true);\n",
        "",
        "test_guard.py::test_a_delete_waits_for_a_hold_that_is_being_placed",
    ),
    Guard(
        "a table guard checks what a purge's triggers delete",
        _sql("guard/own_statements"),
        " AND s.trigger_depth = pg_trigger_depth() - 1",
        "",
        "test_guard.py::test_a_purge_is_not_checked_again_but_what_its_triggers_do_is",
    ),
    Guard(
        "a table guard checks what a policy's functions delete",
        _sql("runner"),
        "context -> 'may_write' = 'true'",
        "false",
        "test_guard.py::test_a_function_in_a_policy_cannot_delete_past_a_guard",
    ),
    Guard(
        "a table guard closes again after our own statement",
        _sql("runner"),
        "PERFORM retention._end_own_statement();",
        "NULL;",
        "test_guard.py::test_a_trim_does_not_open_the_guard_for_the_rest_of_its_transaction",
    ),
    Guard(
        "a table guard locks owners under an old snapshot",
        _planner("inspecting/guard"),
        '" FOR SHARE OF t" if lock else ""',
        '""',
        "test_guard.py::test_an_old_snapshot_cannot_miss_a_hold_or_a_new_owner[SERIALIZABLE]",
    ),
]
