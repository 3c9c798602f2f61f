"""The safeguards of the command and the policy file."""

from ..safeguard import Safeguard, sql

ASIDE = "cli/test_command_line.py::test_no_aside_anywhere_lets_a_purge_run"


def command(name):
    return f"pg_retention/{name}.py"


SAFEGUARDS = [
    Safeguard(
        "the command checks invoke's command line",
        command("tasks/base"),
        "under_invoke.check_command_line()",
        "pass",
        f"{ASIDE}[invoke]",
    ),
    Safeguard(
        "the command takes no option for a value",
        command("tasks/under_invoke"),
        "if _is_option(value):",
        "if False:",
        f"{ASIDE}[invoke]",
    ),
    Safeguard(
        "the command finds a run by its call",
        command("run"),
        '"last_run", call_id=call_id',
        '"last_run"',
        "cli/test_pooler.py::test_a_stopped_purge_is_not_taken_for_an_earlier_one_that_finished",
    ),
    Safeguard(
        "the command ends its call for autovacuum",
        command("run"),
        "min(length, left)",
        "min(3600, left)",
        "cli/test_command_purge.py::test_a_long_purge_is_several_calls_that_add_up",
    ),
    Safeguard(
        "the command drops no guard for a file that mentions none",
        command("policy_file/sections"),
        "is_optional=True,",
        "",
        "cli/test_policy_file.py::"
        "test_guards_are_declared_printed_and_dropped_only_by_a_file_that_mentions_them",
    ),
    Safeguard(
        "the command spends an approval in the file",
        command("policy_file/calls"),
        "stored.approvals()",
        "set()",
        "cli/test_policy_file.py::test_an_approval_in_the_file_does_not_cover_a_later_edit",
    ),
    Safeguard(
        "the command's new tenant stops the policies around it",
        sql("catalog/tenants"),
        "IF NOT EXISTS (SELECT FROM retention._pattern) THEN",
        "IF true THEN",
        "cli/test_patterns.py::"
        "test_a_table_that_a_tenant_gains_loses_no_held_row_before_its_subject_is_declared",
    ),
    Safeguard(
        "the command's renamed tenant is not a dropped one",
        sql("catalog/tenants"),
        "c.oid = table_oid AND",
        "false AND",
        "cli/test_patterns.py::"
        "test_a_renamed_tenant_is_not_taken_for_dropped_and_keeps_its_held_rows",
    ),
]
