"""The safeguards of purging Citus tables. Their tests need Citus, so CI removes none of them."""

from ..safeguard import Safeguard, planner, sql

CRASH = (
    "citus/test_citus_races.py::"
    "test_after_a_crash_a_hold_is_confirmed_only_once_the_prepared_batch_is_over"
)

SAFEGUARDS = [
    Safeguard(
        "citus: a hold waits for a prepared batch",
        sql("citus/prepared"),
        "    IF retention._has_prepared_batch(nodes) THEN\n        PERFORM",
        "    IF false THEN\n        PERFORM",
        f"{CRASH}[False-read committed]",
    ),
    Safeguard(
        "citus: a batch on one node commits in two phases",
        sql("citus/anchor"),
        "CASE WHEN cardinality(keys) > 1 THEN keys",
        "CASE WHEN true THEN keys",
        f"{CRASH}[True-repeatable read]",
    ),
    Safeguard(
        "citus: a shard is not moved under its batch",
        sql("citus/round"),
        "PERFORM lock_shard_metadata(share_lock, shard_ids);",
        "",
        "citus/test_citus_races.py::test_a_move_waits_for_the_open_batch_and_brings_no_row_back",
    ),
    Safeguard(
        "citus: a link compares the distribution columns",
        planner("citus/colocation"),
        'if above["column"] and not _equates(',
        "if False and not _equates(",
        "citus/test_citus_refusals.py::test_a_link_stops_its_policy_once_its_rows_can_be_apart"
        "[distributed3-does not compare the distribution columns]",
    ),
    Safeguard(
        "citus: a partition is not counted beside a prepared writer",
        sql("citus/prepared"),
        "WHERE a.is_locked = 'true'",
        "WHERE false",
        "citus/test_citus_partitions.py::"
        "test_no_partition_is_counted_while_a_prepared_writer_could_add_to_it",
    ),
    Safeguard(
        "citus: a restore leaves a shard that has moved",
        sql("citus/restore"),
        "IF (run.terms -> 'placements' @>",
        "IF (true OR run.terms -> 'placements' @>",
        "citus/test_citus_restore.py::test_a_shard_that_moves_during_a_restore_is_left_to_the_next",
    ),
    Safeguard(
        "citus: an archive is distributed as its source is",
        sql("citus/round"),
        "PERFORM retention._assert_archives_beside(policy.name);",
        "",
        "citus/test_citus_restore.py::"
        "test_an_archive_that_is_distributed_by_another_column_is_refused",
    ),
]
