"""The safeguards of a draft."""

from ..safeguard import Safeguard, planner, sql

SAFETY = "suggest/test_suggest_safety.py::test_"

SAFEGUARDS = [
    Safeguard(
        "a draft's links and policies are commented out",
        planner("suggest/entries"),
        "is_active: bool = False",
        "is_active: bool = True",
        SAFETY + "a_draft_applied_unedited_removes_nothing_more",
    ),
    Safeguard(
        "a draft shows only the known words of a state",
        planner("suggest/profile"),
        " WHERE {is_known}",
        "",
        SAFETY + "no_row_content_is_printed",
    ),
    Safeguard(
        "a draft's sample is not filtered by row security",
        sql("reports/suggest"),
        "SET row_security = off",
        "",
        SAFETY + "rows_are_read_with_the_callers_rights",
    ),
    Safeguard(
        "a draft gives back its locks",
        sql("reports/suggest"),
        "RAISE SQLSTATE '@rolled_back@';",
        "RETURN jsonb_build_object('counts', counts, 'sqlstate', NULL);",
        SAFETY + "it_writes_nothing_keeps_no_lock_and_waits_for_none",
    ),
    Safeguard(
        "doctor's search for forgotten tables borrows no rights",
        sql("reports/suggest"),
        "IF author IS NULL THEN",
        "IF true THEN",
        "suggest/test_suggested_relations.py::test_doctor_samples_only_what_the_author_may_read",
    ),
]
