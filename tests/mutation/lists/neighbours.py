"""The safeguards of living beside dumps, replication and other extensions."""

from ..safeguard import Safeguard, planner, sql

CUTOVER = (
    "neighbours/test_replication.py::test_a_subscriber_follows_paused_and_takes_over_with_the_holds"
)
OWN_HOLDS = (
    "neighbours/test_replication.py::"
    "test_an_existing_subscriber_needs_what_the_warning_says_and_keeps_its_own_holds"
)

SAFEGUARDS = [
    Safeguard(
        "neighbours: a subscriber is paused",
        sql("holds/restore_detection"),
        "OR retention._subscription() IS NOT NULL",
        "",
        OWN_HOLDS,
    ),
    Safeguard(
        "neighbours: a subscriber takes no hold",
        sql("holds/gate"),
        "PERFORM retention._refuse_on_subscriber();",
        "",
        CUTOVER,
    ),
    Safeguard(
        "neighbours: a subscriber keeps its own holds",
        sql("holds/replication"),
        "number IS NULL OR to_jsonb(NEW) @> own_fields",
        "true",
        OWN_HOLDS,
    ),
    Safeguard(
        "neighbours: DROP OWNED cannot take the watcher",
        "sql/forms/extension/drop_protection.sql",
        "10::regrole",
        "current_user",
        "neighbours/test_dump_and_drop.py::"
        "test_no_way_of_dropping_the_extension_discards_a_hold_unasked",
    ),
    Safeguard(
        "neighbours: a drop waits for the first hold",
        "sql/forms/extension/drop_protection.sql",
        "LOCK TABLE retention._hold IN SHARE MODE;",
        "",
        "neighbours/test_dump_and_drop.py::"
        "test_a_drop_yields_to_a_first_hold_that_commits_under_it",
    ),
    Safeguard(
        "neighbours: another access method is refused",
        sql("catalog/storage"),
        "c.relam <> heap",
        "false",
        "neighbours/test_storage.py::test_a_partition_with_another_access_method_is_not_dropped",
    ),
    Safeguard(
        "neighbours: the log is outside the data directory",
        planner("logfile/folder"),
        "_beside(data) or _beside_server_output(data) or ",
        "",
        "audit/test_log_folder.py::test_the_log_survives_a_failover_and_a_rewind",
    ),
]
