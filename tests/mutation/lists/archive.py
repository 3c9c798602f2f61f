"""The safeguards of archives, and of restoring from them."""

from ..safeguard import Safeguard, planner, sql

_ARCHIVING = "archive/test_archiving.py::"
_OWNERS = "archive/test_unknown_owners.py::"
_PARTITIONS = "archive/test_archived_partitions.py::"
_RESTORE = "archive/test_restore.py::"

SAFEGUARDS = [
    Safeguard(
        "archived children are not left to their key",
        planner("purge/skip_returning"),
        "and step.edge.acts_itself\n        and not scope.policy.archive",
        "and step.edge.acts_itself",
        _ARCHIVING + "test_children_that_could_be_left_to_their_key_are_archived",
    ),
    Safeguard(
        "only the archived version of a row is deleted",
        planner("purge/change_rows"),
        "all_of(where, _SETTLED)",
        "where",
        _ARCHIVING
        + "test_a_row_that_changes_between_its_copy_and_its_delete_is_copied_again[False]",
    ),
    Safeguard(
        "an archived row whose owner is unknown stays under a hold",
        planner("archive/mirror"),
        'facts["minimums"] += list(keeping(facts, known, declared_at))',
        "pass",
        _OWNERS + "test_an_id_that_was_looked_up_in_a_row_that_is_gone",
    ),
    Safeguard(
        "an erasure is not done while an archived row may be the subject's",
        sql("erasure/looking"),
        "coalesce(trouble, doubts ->> e.request_id::text)",
        "trouble",
        _OWNERS
        + "test_an_erasure_is_not_done_while_a_child_without_its_parent_may_be_the_subjects",
    ),
    Safeguard(
        "a batch does not run while its archive lacks a column",
        planner("purge/change_rows"),
        "self.abort_if(TRUE, TABLE_BUSY)",
        "pass",
        _ARCHIVING + "test_no_row_goes_while_its_archive_lags_behind_a_migration",
    ),
    Safeguard(
        "a hold reaches archived children",
        planner("archive/mirror"),
        'is_wanted = key["owns"] or action != "ignore"',
        'is_wanted = action != "ignore"',
        _PARTITIONS + "test_holds_erasure_and_expiry_reach_a_moved_partition",
    ),
    Safeguard(
        "a partition whose policy has an archive is not shrunk",
        sql("purge/partition_queue"),
        "AND retention._has_archive(policy) THEN",
        "AND false THEN",
        _PARTITIONS + "test_a_pinned_partition_is_not_shrunk_past_its_archive",
    ),
    Safeguard(
        "an archive loses the privileges that its source does not give",
        sql("purge/archive_upkeep"),
        "ELSE has_table_privilege(g.grantee, source, 'SELECT') END",
        "ELSE true END",
        _ARCHIVING + "test_an_archive_is_no_easier_to_read_than_its_source",
    ),
    Safeguard(
        "an archived child is not restored under a newer parent",
        planner("archive/conflicts"),
        'if edge.is_key or edge.action == "cascade":',
        "if False:",
        _RESTORE + "test_conflicts_stay_in_the_archive_with_their_children",
    ),
    Safeguard(
        "a restore's audit names only the owners that return with a row",
        planner("archive/returning"),
        "if table not in self._is_given:",
        "if True:",
        _RESTORE + "test_a_restored_child_is_not_audited_under_an_earlier_parent_with_the_same_key",
    ),
    Safeguard(
        "a row leaves the archive only if it was restored",
        planner("archive/restore"),
        "{taken}) <> (SELECT",
        "{taken}) < (SELECT",
        _RESTORE + "test_a_row_that_a_trigger_skips_is_not_lost",
    ),
    Safeguard(
        "an erased subject is not restored from an archive",
        sql("compile/restore_facts"),
        "e.state <> 'cancelled'",
        "false",
        _RESTORE + "test_one_who_has_asked_to_be_erased_does_not_return",
    ),
]
