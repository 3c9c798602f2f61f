"""The safeguards of the managed form."""

from ..safeguard import Safeguard


def seam(test):
    return f"managed/test_seam.py::test_{test}"


SAFEGUARDS = [
    Safeguard(
        "managed: a reply counts only from the asker's own role",
        "sql/forms/managed/replies.sql",
        "r.ticket = question AND r.given_by = session_user",
        "r.ticket = question",
        seam("only_the_askers_own_role_can_answer_and_nobody_can_read_the_answer"),
    ),
    Safeguard(
        "managed: the planner takes every author's rights",
        "sql/forms/managed/planner.sql",
        "RETURN retention._why_not_trusted() IS NULL;",
        "RETURN true;",
        seam("an_operator_gets_the_planner_only_with_every_authors_rights"),
    ),
    Safeguard(
        "managed: the wait for a hung command ends",
        "sql/forms/managed/planner.sql",
        "clock_timestamp() > asked_at + patience",
        "false",
        seam("the_batch_of_a_lost_command_rolls_back_and_frees_its_locks[hung]"),
    ),
    Safeguard(
        "managed: the server names no path",
        "pg_retention/managed/system_log.py",
        "if not _MONTHLY.fullmatch(name):",
        "if False:",
        seam("the_command_takes_no_path_and_no_unlisted_entry[log.append_entries-arguments0]"),
    ),
    Safeguard(
        "managed: our own partitions are guarded at once",
        "sql/forms/managed/new_partitions.sql",
        "WHERE g.rel = root\n",
        "WHERE false\n",
        "operate/test_managed_safeties.py"
        "::test_a_partition_that_we_make_is_guarded_before_the_next_tick",
    ),
    Safeguard(
        "managed: the former owner's policies go on under the extension",
        "sql/forms/change.sql",
        "AND NOT r.rolsuper",
        "AND false",
        "managed/test_lifecycle.py::test_the_form_changes_both_ways_with_holds_and_audit_whole",
    ),
    Safeguard(
        "managed: no mark stays on a pooler's backend",
        "pg_retention/managed/marking.py",
        "pid != (connection.info.backend_pid,)",
        "False",
        "cli/test_pooler.py::test_the_managed_form_asks_no_other_client_for_a_planner[True]",
    ),
    Safeguard(
        "managed: removal spares holds and the audit",
        "pg_retention/managed/removing.py",
        "if losses and not discard:",
        "if False:",
        "managed/test_lifecycle.py::test_removal_takes_a_deliberate_step_and_nothing_of_the_users",
    ),
]
