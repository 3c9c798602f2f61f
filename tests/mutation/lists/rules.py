"""The safeguards of the rules that say which rows stay."""

from ..safeguard import (
    Safeguard,
    drop_race,
    planner,
    purge_race,
    sql,
)

SAFEGUARDS = [
    Safeguard(
        "a plan passes held ids on only to a policy that wants the same",
        sql("reports/plan"),
        "IF wanted IS DISTINCT FROM query -> 'held' THEN",
        "IF wanted IS NULL THEN",
        "reports/test_estimates.py::"
        "test_each_policy_of_a_plan_is_counted_with_the_holds_of_its_own_kind",
    ),
    Safeguard(
        "a cascaded row is tested as it is deleted",
        planner("rules/verdict"),
        "if route and is_checked_on_delete(scope, table):",
        "if False:",
        purge_race("cascade-child_subject_changed"),
    ),
    Safeguard(
        "the newest versions are locked",
        planner("purge/lock_rows"),
        'f"FOR {mode} OF t{',
        '"" if mode == "SHARE" else f"FOR {mode} OF t{',
        purge_race("newest-newest_deleted"),
    ),
    Safeguard(
        "a partition's owners are locked",
        planner("purge/drop_partition"),
        "if scope.covering_owners(scope.table):",
        "if False:",
        drop_race("owner_subject_changed"),
    ),
    Safeguard(
        "a sibling with a hold of its own is among a partition's facts",
        sql("catalog/partition_scope"),
        "(is_referenced AND",
        "(false AND",
        "partitions/test_partition_siblings.py::"
        "test_a_hold_on_a_sibling_keeps_the_child_that_both_partitions_own[table]",
    ),
    Safeguard(
        "a plan id keeps what was held",
        sql("holds/holds"),
        "OR h.released_xid >=",
        "OR false AND h.released_xid >=",
        "concurrency/test_contention.py::test_a_plan_id_keeps_what_was_held_when_it_was_made"
        "[open during the plan-delete]",
    ),
    Safeguard(
        "a hold passes down from an owner at any height",
        planner("rules/hold_scope"),
        "above[step.target] = self.graph.owners(step.target)",
        "above[step.target] = []",
        "holds/test_hold_reach.py::test_a_hold_passes_down_through_a_link_and_then_a_key",
    ),
    Safeguard(
        "a half-detached partition stops what its keys reach",
        planner("model/relations"),
        "if end.is_detaching:",
        "if False:",
        "holds/test_hold_reach.py::test_a_key_of_a_half_detached_partition_stops_its_parents_policy",
    ),
    Safeguard(
        "what a subject's subquery reads is kept",
        planner("rules/forbidden_changes"),
        "in scope.catalog.held_readers:",
        "in ():",
        "holds/test_hold_reach.py::"
        "test_a_policy_stops_once_a_hold_relies_on_a_subquery_declared_after_it",
    ),
    Safeguard(
        "a key to a subject is a subject",
        sql("compile/facts"),
        "retention._derived_subjects(tables)",
        "retention._derived_subjects('{}')",
        "holds/test_reach_through_keys.py::test_one_subject_covers_every_key_to_it_and_all_that_those_rows_own",
    ),
    Safeguard(
        "a required key owns",
        sql("catalog/keys"),
        "OR retention._is_required_key(k.conrelid, k.conkey))\n",
        ")\n",
        "holds/test_reach_through_keys.py::test_a_partition_is_not_dropped_with_a_row_that_a_held_row_owns",
    ),
    Safeguard(
        "an owner is skipped only if the row has its id",
        planner("rules/hold_scope"),
        "(subject.kind, subject.id.column) not in copied",
        "not copied",
        "holds/test_reach_through_keys.py::test_an_owner_is_looked_at_when_a_hold_can_name_it_in_another_way",
    ),
    Safeguard(
        "a shared child waits for its last parent",
        planner("rules/cascade"),
        'f"NOT {survivor}"',
        "TRUE",
        "purge/test_going_together.py::test_a_shared_child_goes_with_its_last_parent[None]",
    ),
    Safeguard(
        "a row that stays keeps what it refers to",
        planner("rules/verdict"),
        "if together.steps:",
        "if False:",
        "purge/test_going_together.py::test_a_held_row_keeps_all_that_it_refers_to_in_turn",
    ),
    Safeguard(
        "a minimum keeps its rows",
        planner("rules/hold_scope"),
        "any_of(is_held, self.kept_by_minimum(table, minimums))",
        "is_held",
        "holds/test_minimums.py::test_a_partition_is_not_dropped_with_them",
    ),
    Safeguard(
        "a minimum lets only clearable columns be cleared",
        planner("model/minimum"),
        " and self.clearable.issuperset(written)",
        "",
        "holds/test_minimums.py::test_a_key_is_unset_only_if_it_is_clearable[None-left0]",
    ),
]
