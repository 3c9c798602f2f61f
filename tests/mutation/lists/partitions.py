"""What keeps a drop or a shrink from losing a row, or hiding one from a snapshot."""

from ..safeguard import Safeguard, planner, sql

_SHRINK = "partitions/test_partition_shrink.py::"
_CHANGE = _SHRINK + "test_a_change_after_the_copy_is_not_lost[{}]"
_SIBLINGS = "partitions/test_partition_siblings.py::"
_DECLARED = _SIBLINGS + "test_what_is_declared_on_one_partition_keeps_it_among_others_that_go[{}]"

SAFEGUARDS = [
    Safeguard(
        "partitions that go together are checked for a table hold",
        planner("purge/drop_partition"),
        '"is_related": False,\n        "is_held": is_held(scope),',
        '"is_related": False,\n        "is_held": False,',
        _DECLARED.format("table"),
    ),
    Safeguard(
        "partitions that go together are audited apart",
        sql("audit/write"),
        "coalesce(partitions[n], '') AS part",
        "'' AS part",
        _SIBLINGS
        + "test_partitions_that_go_together_are_each_audited_under_their_own_subjects[lines]",
    ),
    Safeguard(
        "a shrink waits until its copy is frozen",
        sql("purge/partition_copy"),
        "statements, copy) IS NOT TRUE THEN",
        "statements, copy) IS NULL THEN",
        _SHRINK + "test_an_old_snapshot_misses_no_row_and_the_disk_comes_back_after_it",
    ),
    Safeguard(
        "a shrink freezes its copy for a standby's snapshots",
        sql("purge/partition_copy"),
        "IF retention._freeze_copy(context, statements, copy) IS NOT TRUE THEN",
        "IF false THEN",
        _SHRINK + "test_a_snapshot_on_a_standby_misses_no_held_row",
    ),
    Safeguard(
        "a shrink checks that the copied rows are unchanged",
        sql("purge/partition_count"),
        "'is_unchanged', blocks)) IS NOT TRUE",
        "'is_unchanged', blocks)) IS NULL",
        _CHANGE.format("updated"),
    ),
    Safeguard(
        "a shrink checks the copied rows of blocks that were cut off",
        sql("purge/partition_shrink"),
        "'to', '(4294967295,0)'",
        "'to', '(0,0)'",
        _SHRINK + "test_a_copied_row_whose_block_is_gone_does_not_come_back",
    ),
    Safeguard(
        "a copy is sealed",
        sql("purge/partition_copy"),
        "PERFORM retention._seal_copy(made, true);",
        "",
        _SHRINK + "test_no_role_reads_a_copy_that_was_left_and_an_erasure_drops_it",
    ),
    Safeguard(
        "a shrink checks that the columns are unchanged",
        sql("purge/partition_copy"),
        "IS DISTINCT FROM retention._copy_label(original)",
        "IS NULL",
        _CHANGE.format("column_replaced"),
    ),
    Safeguard(
        "a shrink judges the rows that it did not copy",
        planner("purge/drop_partition"),
        "THEN true ELSE {abort} END",
        "THEN true ELSE true END",
        _CHANGE.format("hold_placed"),
    ),
    Safeguard(
        "a shrink replaces no published partition",
        sql("partitions/original"),
        "AND NOT EXISTS (SELECT FROM retention._publications(ARRAY[partition]))",
        "",
        _SHRINK + "test_a_partition_that_cannot_be_replaced_is_rewritten[published]",
    ),
]
