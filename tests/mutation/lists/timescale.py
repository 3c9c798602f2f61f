"""The safeguards of purging hypertables. Their tests need TimescaleDB, so CI removes none."""

from ..safeguard import Safeguard, planner, sql

ROWS = "timescale/test_hypertable_rows.py::"
RACES = "timescale/test_chunk_races.py::"

SAFEGUARDS = [
    Safeguard(
        "timescale: a trigger's work on compressed rows is taken back",
        sql("purge/batch"),
        "PERFORM retention._assert_compressed_unchanged(compressed_writes);",
        "NULL;",
        "timescale/test_hypertable_triggers.py::"
        "test_a_trigger_cannot_take_a_held_row_from_a_compressed_chunk[all]",
    ),
    Safeguard(
        "timescale: a compressed row that a lock passes over stops the batch",
        planner("timescale/rewrite"),
        "if (skipped := source.unwritable).chunks:",
        "if (skipped := source.unwritable) is None:",
        f"{ROWS}test_keep_newest_ranks_across_chunks[compressed]",
    ),
    Safeguard(
        "timescale: a compressed chunk has blocks to count",
        sql("catalog/partitions"),
        " || retention._compressed_blocks(ARRAY[partition])",
        "",
        "timescale/test_chunk_drops.py::"
        "test_expired_chunks_are_dropped_and_audited_by_subject[compressed]",
    ),
    Safeguard(
        "timescale: an old snapshot does not read a chunk that has changed its form",
        sql("timescale/statements"),
        "PERFORM retention._assert_snapshot_knows_chunks(met.hypertable);",
        "",
        f"{RACES}test_an_export_fails_if_a_chunk_changes_after_its_snapshot[recompress]",
    ),
    Safeguard(
        "timescale: a chunk is locked against new children",
        sql("purge/partition_drop"),
        "PERFORM retention._lock_against_new_children(policy, partition);",
        "NULL;",
        f"{RACES}test_a_chunk_is_not_dropped_under_a_new_child",
    ),
    Safeguard(
        "timescale: rows that protect each other are not walked by chunk",
        sql("timescale/steps"),
        "WHERE NOT r.is_upward)",
        "WHERE false)",
        f"{ROWS}test_rows_of_several_chunks_that_protect_each_other_go_together[compressed]",
    ),
]
