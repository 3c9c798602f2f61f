"""The safeguards of rights and of row content."""

from ..safeguard import (
    Safeguard,
    leak,
    sql,
)

SAFEGUARDS = [
    Safeguard(
        "the caller's settings are shut out",
        "sql/privileges.sql",
        "SELECT retention._pin_settings();",
        "",
        "security/test_session_settings.py::"
        "test_holds_bind_and_names_keep_their_spelling[standard_conforming_strings]",
    ),
    Safeguard(
        "no cursor is left to run at commit",
        sql("security/run_as_author"),
        "IF NOT retention._held_cursors() <@ cursors THEN",
        "IF false THEN",
        "security/test_expression_rights.py::"
        "test_an_expression_cannot_leave_a_cursor_to_run_at_the_callers_commit",
    ),
    Safeguard(
        "row security is off",
        sql("security/run_as_author"),
        "row_security",
        "enable_gathermerge",  # Turns off, and checks, something harmless instead.
        "concurrency/test_contention.py::test_row_security_fails_a_purge_rather_than_hide_a_held_child",
    ),
    Safeguard(
        "keys and triggers are on",
        "sql/forms/extension/rights.sql",
        "ALTER FUNCTION retention._as_author SET session_replication_role = origin;",
        "",
        "concurrency/test_contention.py::test_keys_and_triggers_act_even_in_a_replica_session[set_null]",
    ),
    Safeguard(
        "statements run as their author",
        sql("security/run_as_author"),
        "PERFORM retention._give_function(runner, author);",
        "",
        "security/test_access.py::test_a_policy_keeps_its_authors_rights_when_a_superuser_runs_it",
        self_check="AND r.rolname = retention._acting_role(author)",
    ),
    Safeguard(
        "a plan cannot write",
        sql("security/run_as_author"),
        "SET LOCAL transaction_read_only = on;",
        "",
        "purge/test_purge.py::test_an_expression_cannot_write_during_a_plan",
    ),
    Safeguard(
        "errors are withheld",
        sql("security/run_as_author"),
        "'The original message is withheld, since it may quote row content.'",
        "SQLERRM",
        leak("cast_in_trim"),
    ),
    Safeguard(
        "deferred checks run inside the batch",
        sql("security/run_as_author"),
        "'SET CONSTRAINTS ALL IMMEDIATE'",
        "'SELECT'",
        leak("deferred_trigger"),
    ),
]
