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
        "a stale link is noticed at any height",
        planner("rules/hold_scope"),
        "above[step.target] = self.graph.owners(step.target)",
        "above[step.target] = []",
        "holds/test_hold_reach.py::test_a_stale_link_far_above_a_table_stops_its_policy",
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
]
