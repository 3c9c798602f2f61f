"""The safeguards of the audit's subjects, and of receipts."""

from ..safeguard import Safeguard, planner, sql

AUDIT = "audit/test_audit_of.py::test_"
RECEIPT = "audit/test_receipt.py::test_"

SAFEGUARDS = [
    Safeguard(
        "the audit leaves out a further subject with audit => false",
        planner("rules/whose"),
        " if subject.audit]",
        "]",
        AUDIT + "rows_are_found_through_their_owners",
    ),
    Safeguard(
        "the audit reads a partition's subject only in that partition",
        planner("rules/whose"),
        "if applies == TRUE",
        "if TRUE",
        AUDIT + "a_subject_of_one_partition_names_no_row_of_another",
    ),
    Safeguard(
        "the audit's digest covers further subjects",
        sql("audit/write"),
        "FROM unnest(further) AS f",
        "FROM unnest(further) AS f WHERE false",
        AUDIT + "an_edit_of_a_further_subject_is_found",
    ),
    Safeguard(
        "the audit keeps a record that may be about a held subject",
        sql("operate/audit_expiry"),
        "WHERE g.purged_at > after",
        "WHERE false AND g.purged_at > after",
        AUDIT + "a_hold_on_any_subject_keeps_a_record_from_expiring[True]",
    ),
    Safeguard(
        "a receipt has no reason of a table's hold",
        sql("erasure/receipt"),
        "CASE WHEN h.target IS NULL THEN h.reason END",
        "h.reason",
        RECEIPT + "a_receipt_has_nothing_of_anyone_else",
    ),
    Safeguard(
        "a receipt counts no run that also erased others",
        sql("erasure/receipt"),
        "<@ own.requests",
        "&& own.requests",
        RECEIPT + "a_subject_that_is_kept_out_of_the_audit_still_gets_a_receipt",
    ),
]
