"""The safeguards of unattended running."""

from ..safeguard import (
    Safeguard,
    planner,
    sql,
)

SAFEGUARDS = [
    Safeguard(
        "the audit's expiry passes the gate",
        sql("operate/audit_expiry"),
        "PERFORM retention._pass_gate();",
        "",
        "audit/test_audit_record.py::test_the_audit_does_not_expire_past_a_hold_that_is_being_placed",
    ),
    Safeguard(
        "a renamed table's hold outlives a restore",
        sql("holds/renames"),
        "r.declared_oid = declared",
        "false",
        "holds/test_hold_reach.py::test_a_copy_keeps_a_policy_stopped_while_a_childs_subject_is_stale",
    ),
    Safeguard(
        "the log check",
        planner("logfile/write"),
        'with refusing("write", path),',
        "with __import__('contextlib').suppress(OSError),",
        "concurrency/test_contention.py::test_nothing_goes_unless_it_is_recorded[log-delete]",
    ),
    Safeguard(
        "a tick distrusts a clock that has jumped",
        sql("operate/maintain"),
        "doubt := retention._clock_doubt(is_tick => true);",
        "",
        "operate/test_clock.py::test_a_tick_under_a_fast_clock_pauses_and_changes_nothing[True]",
    ),
    Safeguard(
        "a wrong clock leaves a pause behind",
        sql("operate/maintain"),
        "PERFORM retention.pause(doubt)",
        "PERFORM",
        "operate/test_clock.py::test_a_tick_under_a_fast_clock_pauses_and_changes_nothing[True]",
    ),
    Safeguard(
        "a tick forgets times in the future",
        sql("purge/server_clock"),
        "last_success = retention._unless_future(s.last_success),",
        "",
        "operate/test_clock.py::test_times_from_a_fast_clock_postpone_nothing_and_prove_nothing",
    ),
    Safeguard(
        "the job of a copy is refused",
        sql("operate/own_job"),
        "current_setting('application_name') <> 'pg_cron'",
        "true",
        "operate/test_copied_job.py::test_the_job_of_a_copy_never_purges_the_original[app]",
    ),
    Safeguard(
        "a due purge is put off only once",
        sql("purge/intervals"),
        "AND (retention._unless_future(s.put_off_at) IS NULL OR s.put_off_at < s.last_success)",
        "",
        "operate/test_clock.py::test_a_purge_is_put_off_only_once_however_long_the_pauses",
    ),
    Safeguard(
        "a stall makes a policy behind",
        sql("monitor/status"),
        "(7, f.stall IS NOT NULL,",
        "(7, false,",
        "monitor/test_stalls.py::test_a_half_detached_partition",
    ),
]
