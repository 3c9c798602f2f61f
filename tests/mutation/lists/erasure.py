"""The safeguards of erasing a subject."""

from ..safeguard import Safeguard, planner, sql

_ERASE = "erasure/test_erasure_rules.py::"
_REQUESTS = "erasure/test_erasure_states.py::"
_RACES = "concurrency/test_erasure_races.py::test_a_rival_that_arrives_in_the_middle_wins"

SAFEGUARDS = [
    Safeguard(
        "an erasure leaves what a keep rule names",
        planner("rules/erasing"),
        "scope.stays += kept_by_rules(rows)",
        "",
        _ERASE + "test_no_key_takes_or_changes_a_row_that_a_rule_keeps[CASCADE]",
    ),
    Safeguard(
        "an erasure's triggers leave what a keep rule names",
        planner("purge/watch"),
        "if scope.catalog.erasure:",
        "if False:",
        _ERASE + "test_no_trigger_takes_a_row_that_a_rule_keeps",
    ),
    Safeguard(
        "an erasure's cascade waits for a clear rule",
        planner("rules/stays"),
        'route.action == "clear", hides)',
        "False, hides)",
        _ERASE + "test_a_cascade_waits_for_a_row_that_is_still_to_be_cleared",
    ),
    Safeguard(
        "an erasure clears an owner's id last",
        planner("rules/stays"),
        "is_left_behind, route.found_by(owner))",
        "is_left_behind, ())",
        _ERASE + "test_an_owner_keeps_its_id_until_the_rows_found_through_it_are_done",
    ),
    Safeguard(
        "an erasure deletes a row that a subject looks up last",
        planner("rules/stays"),
        "not goes_along, read)",
        "False, read)",
        _ERASE + "test_a_row_that_a_subject_looks_up_goes_last",
    ),
    Safeguard(
        "an erasure's cycle takes only rows that a rule names",
        planner("rules/erasing"),
        " AS t WHERE {rows.found(r)}",
        " AS t",
        _ERASE + "test_a_cycle_takes_no_row_of_another_subject",
    ),
    Safeguard(
        "an erasure passes over a request that was cancelled meanwhile",
        sql("holds/requested_ids"),
        "WHEN e.state <> 'cancelled' THEN",
        "WHEN true THEN",
        _RACES + "[cancel]",
    ),
    Safeguard(
        "an erasure waits for the grace",
        sql("operate/erase"),
        "AND e.starts_at <= clock_timestamp()\n            AND (e.state",
        "AND (e.state",
        _REQUESTS + "test_maintain_waits_for_the_grace_and_a_cancel_ends_it",
    ),
    Safeguard(
        "an erasure that is done forgets an unaudited id",
        sql("erasure/looking"),
        ":= retention._is_concealed(subject_kind);",
        ":= false;",
        _REQUESTS + "test_an_unaudited_id_survives_nowhere_and_is_still_found",
    ),
]
