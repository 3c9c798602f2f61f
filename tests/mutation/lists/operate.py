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
        "with suppress(OSError),",
        "concurrency/test_contention.py::test_nothing_goes_unless_it_is_recorded[log-delete]",
    ),
]
