"""The safeguards of moving archived rows to files."""

from ..safeguard import Safeguard, planner, sql

_MOVING = "offload/test_offload.py::"
_FAULTS = "offload/test_offload_faults.py::"
_LATE = _FAULTS + "test_what_arrives_after_a_file_is_written_wins"
_CHANGED = _FAULTS + "test_a_file_is_written_again_if_its_rows_have_changed"
_DAMAGED = _FAULTS + "test_no_row_leaves_for_a_file_that_does_not_read_back"
_STEP = sql("purge/offload_step")

SAFEGUARDS = [
    Safeguard(
        "offload: an open erasure request keeps its rows",
        planner("offload/scope"),
        "if kind not in self._requested_kinds:",
        "if True:",
        _MOVING + "test_a_kept_row_stays_with_all_that_it_owns[requested]",
    ),
    Safeguard(
        "offload: a request keeps rows whose owner is unknown",
        planner("offload/scope"),
        ", *keeping_ownerless(given, kinds)]",
        "]",
        _MOVING + "test_a_row_with_no_known_owner_stays_while_anybody_is_to_be_erased",
    ),
    Safeguard(
        "offload: a parent waits for its archived children",
        planner("offload/scope"),
        'if edge.owns or edge.action != "ignore"',
        "if False",
        _MOVING + "test_a_parent_stays_while_it_owns_an_archived_row",
    ),
    Safeguard(
        "offload: a removal waits for a request that has not committed",
        _STEP,
        "LOCK TABLE retention._erasure IN SHARE MODE;",
        "",
        _LATE + "[open-request]",
    ),
    Safeguard(
        "offload: a file's rows leave all or none",
        _STEP,
        "IF cardinality(listed.tids) <> (",
        "IF cardinality(listed.tids) < (",
        _LATE + "[committed-hold]",
    ),
    Safeguard(
        "offload: a place that is used again is another row",
        planner("offload/statements"),
        "t.xmin::text::bigint",
        "0",
        _CHANGED + "[same place]",
    ),
    Safeguard(
        "offload: a rewrite moves rows to other places",
        _STEP,
        "retention._offload_shape(listed.archive, listed.rel) <> listed.shape",
        "false",
        _CHANGED + "[rewrite]",
    ),
    Safeguard(
        "offload: the removal commits before the file is published",
        _STEP,
        "PERFORM set_config('synchronous_commit', 'local', true);",
        "NULL;",
        _FAULTS + "test_a_removal_is_on_disk_before_its_file_is_published",
    ),
    Safeguard(
        "offload: a file's bytes are read back",
        "pg_retention/offload/parquet_file.py",
        "if sha256_of(file) != written.sha256:",
        "if False:",
        _DAMAGED + "[bytes]",
    ),
    Safeguard(
        "offload: a file's values are read back",
        "pg_retention/offload/parquet_file.py",
        "return values.hexdigest() == written.values",
        "return True",
        _DAMAGED + "[values]",
    ),
    Safeguard(
        "offload: what a kill has left is finished",
        "pg_retention/offload/moving.py",
        "outcome.failures += destination.recover()",
        "pass",
        _FAULTS + "test_an_end_during_the_removal_leaves_each_row_in_one_place[lost connection]",
    ),
    Safeguard(
        "offload: the caller may delete the rows herself",
        sql("operate/offload"),
        " AND has_table_privilege(caller, archive, 'DELETE')",
        "",
        _MOVING + "test_only_a_role_that_may_read_and_delete_the_rows_offloads_them",
    ),
    Safeguard(
        "offload: its audit outlasts audit_keep",
        sql("operate/audit_expiry"),
        "AND a.action <> 'offload'",
        "",
        _MOVING + "test_a_receipt_names_the_files_of_its_subject_and_nothing_of_others",
    ),
]
