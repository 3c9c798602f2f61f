"""The safeguards of converting a live table."""

from ..safeguard import Safeguard, planner, sql

_LIVE = "convert/test_convert_live.py::"
_DECLARED = "convert/test_convert_declarations.py::"

SAFEGUARDS = [
    Safeguard(
        "a conversion's swap looks for a row that does not fit, under its locks",
        sql("convert/swap"),
        "OR retention._has_misfits(facts, context) THEN",
        "THEN",
        _LIVE + "test_a_row_with_no_time_that_comes_just_before_the_swap_stops_the_conversion",
    ),
    Safeguard(
        "a conversion carries the archive over",
        sql("convert/steps"),
        "AS a WHERE a.policy IS NOT NULL",
        "AS a WHERE false",
        _DECLARED + "test_an_archive_is_carried_over_and_mixes_up_no_column",
    ),
    Safeguard(
        "a conversion's swap closes the gate",
        sql("convert/swap"),
        "PERFORM retention._close_gate();",
        "",
        _LIVE + "test_the_swap_waits_for_a_hold_that_is_being_placed",
    ),
    Safeguard(
        "a conversion's swap reads the catalog again under its locks",
        sql("convert/swap"),
        "<> facts",
        "IS NULL",
        _LIVE + "test_a_view_that_is_created_while_the_swap_waits_is_carried_over",
    ),
    Safeguard(
        "a conversion passes the guard on",
        sql("convert/rebind"),
        "WHERE g.rel = old LOOP",
        "WHERE false LOOP",
        _DECLARED + "test_a_guard_covers_every_partition_and_still_follows_migrations",
    ),
    Safeguard(
        "a conversion keeps the subjects of a dropped key",
        sql("convert/swap"),
        "AS d WHERE drops_keys",
        "AS d WHERE false",
        _DECLARED + "test_holds_and_purges_follow_a_dropped_key_as_they_did",
    ),
    Safeguard(
        "a conversion links the children of a dropped key",
        planner("convert/steps"),
        "keys.links_for_keys(swap.table)",
        "[]",
        _DECLARED + "test_holds_and_purges_follow_a_dropped_key_as_they_did",
    ),
]
