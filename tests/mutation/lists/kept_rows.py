"""What keeps held and live rows on default settings, where no other list has it."""

from ..safeguard import Safeguard, planner, sql

REACH = "holds/test_reach_through_keys.py::"
DROPS = "neighbours/test_dump_and_drop.py::"

SAFEGUARDS = [
    Safeguard(
        "kept: a subject outlasts the partitions whose key gave it",
        sql("holds/covering_keys"),
        "n.is_subject AND retention._root(n.conrelid) <> n.conrelid",
        "false",
        "holds/test_keys_of_partitions.py::"
        "test_held_rows_stay_when_the_last_partition_with_the_key_goes[rotation]",
    ),
    Safeguard(
        "kept: a partition's own key is remembered before the partition goes",
        sql("holds/migrations"),
        "retention._root(t.rel) <> t.rel",
        "false",
        "holds/test_keys_of_partitions.py::"
        "test_a_key_that_goes_with_its_partition_between_two_ticks_is_remembered[DROP TABLE jan]",
    ),
    Safeguard(
        "kept: a key to the subject stays on the one-statement path",
        planner("rules/hold_scope"),
        "(subject.kind, subject.id.column) not in copied",
        "True",
        REACH + "test_a_key_to_the_subject_needs_no_look_at_the_owner",
    ),
    Safeguard(
        "kept: a link can stop a key from passing holds on",
        sql("catalog/keys"),
        "l.holds IS NOT FALSE",
        "true",
        REACH + "test_a_link_stops_ownership_too",
    ),
    Safeguard(
        "kept: a hold warns of the policies that it misses",
        sql("holds/holds"),
        "PERFORM retention._warn_of_unreached(new_id, unreached);",
        "NULL;",
        REACH + "test_a_list_of_holds_warns_once_and_a_hold_that_reaches_everything_never",
    ),
    Safeguard(
        "kept: a guard doubts an id that a function no longer finds",
        planner("purge/guard"),
        "doubts_missing_ids=True",
        "doubts_missing_ids=False",
        "holds/test_indirect_losses.py::"
        "test_a_guard_keeps_a_row_whose_subjects_function_reads_the_deleted_parent[STABLE]",
    ),
    Safeguard(
        "kept: a restored partition is guarded without event triggers",
        sql("archive/restore"),
        "PERFORM retention._guard_new_partitions(to_regclass(former.name));",
        "",
        "archive/test_archived_partitions.py::test_a_partition_that_returns_is_guarded_at_once",
    ),
    Safeguard(
        "kept: releasing an archive's types does not wait for ever",
        sql("archive/declare"),
        "    PERFORM retention._bound_lock_waits();\n    FOR unused IN",
        "    FOR unused IN",
        "archive/test_archived_partitions.py::"
        "test_releasing_archived_types_gives_up_on_a_locked_archive",
    ),
    Safeguard(
        "kept: the audit alone stops a drop of the extension",
        "sql/forms/extension/drop_protection.sql",
        "(SELECT 'the audit' FROM retention._audit LIMIT 1)",
        "NULL",
        DROPS + "test_the_audit_alone_stops_a_drop_and_a_released_hold_does_not",
    ),
    Safeguard(
        "kept: a clean restore may drop the extension",
        "sql/forms/extension/drop_protection.sql",
        "is_allowed OR retention._is_restoring()",
        "is_allowed",
        DROPS + "test_a_clean_restore_replaces_a_database_that_has_holds[pg_restore]",
    ),
    Safeguard(
        "kept: a base backup that is simply started pauses",
        sql("catalog/timeline"),
        " || retention._backup_mark()",
        "",
        "docs/test_replication_guide.py::"
        "test_a_base_backup_that_is_simply_started_waits_for_resume",
    ),
    Safeguard(
        "kept: an argument with no effect is refused",
        planner("declare/policy"),
        'if "time_zone" in policy and not uses_zone:',
        "if False:",
        "packaging/test_pgtap.py::test_pg_prove_passes[errors]",
    ),
    Safeguard(
        "kept: a snowflake id is no clock",
        planner("model/clock"),
        "% 4096 < 16",
        "% 4096 < 0",
        "declare/test_clocks.py::"
        "test_an_id_is_refused_even_if_some_or_all_values_fall_in_recent_years"
        "[bigint-(3e11::bigint + n << 22) + (7 << 12) + n % 3-ns-a snowflake id]",
    ),
    Safeguard(
        "kept: a second policy does not undercut the first",
        sql("declare/policies"),
        " || retention._new_undercuts(new.target_oid, undercuts)",
        "",
        "packaging/test_pgtap.py::test_pg_prove_passes[undercuts]",
    ),
    Safeguard(
        "kept: a link does not undercut a policy",
        sql("declare/links"),
        " || retention._new_undercuts(new.parent_oid, undercuts)",
        "",
        "packaging/test_pgtap.py::test_pg_prove_passes[undercuts]",
    ),
    Safeguard(
        "kept: a reference in an env file prefers the process",
        "pg_retention/policy_file/env_file.py",
        "os.environ.get(atom.name, earlier.get(atom.name))",
        "earlier.get(atom.name, os.environ.get(atom.name))",
        "cli/test_policy_env.py::test_a_reference_in_the_env_file_prefers_the_real_environment",
    ),
    Safeguard(
        "kept: a pause works under a publication",
        "sql/privileges.sql",
        "SELECT retention._prepare_replication();",
        "ALTER TABLE retention._pause REPLICA IDENTITY DEFAULT;"
        " SELECT retention._prepare_replication();",
        "neighbours/test_replication.py::"
        "test_everything_can_be_stopped_and_changed_under_a_publication",
    ),
    Safeguard(
        "kept: a Citus worker takes no hold",
        sql("holds/holds"),
        "PERFORM retention._refuse_hold_on_citus_worker();",
        "",
        "citus/test_citus_refusals.py::test_a_worker_takes_no_hold_and_no_policy",
    ),
    Safeguard(
        "kept: storage: a Citus table is read on its shards",
        sql("catalog/tables"),
        "retention._placements(tables)",
        "NULL::jsonb",
        "citus/test_citus_partitions.py::"
        "test_a_hold_pins_a_partition_that_was_distributed_after_its_policy[False]",
    ),
    Safeguard(
        "kept: storage: other Citus tables are refused",
        sql("catalog/storage"),
        "reasons || retention._citus_tables(tables)",
        "reasons",
        "citus/test_citus_refusals.py::test_a_worker_takes_no_hold_and_no_policy",
    ),
    Safeguard(
        "kept: storage: a hypertable is not taken for a plain table",
        sql("catalog/tables"),
        "retention._with_hypertables(facts)",
        "facts",
        "timescale/test_hypertable_rows.py::"
        "test_held_children_stay_when_their_parent_becomes_a_hypertable",
    ),
    Safeguard(
        "kept: storage: other hypertables are refused",
        sql("catalog/storage"),
        "reasons || retention._timescale_tables(tables)",
        "reasons",
        "timescale/test_hypertable_rows.py::"
        "test_a_hypertable_that_is_divided_by_a_function_is_refused",
    ),
]
