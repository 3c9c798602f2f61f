"""The safeguards that keep a declaration from taking live rows."""

from ..safeguard import Safeguard, planner, sql

SETTINGS = "declare/test_expression_settings.py::"
CLOCKS = "declare/test_clocks.py::"

SAFEGUARDS = [
    Safeguard(
        "an expression switches to its settings",
        planner("model/expression"),
        'switches = stored.get("switches", {})',
        "switches = {}",
        f"{SETTINGS}test_one_statement_serves_declarations_from_three_zones",
    ),
    Safeguard(
        "an expression puts the settings back",
        planner("model/session_settings"),
        "leave.append(_set(name, literal(FIXED[name])))",
        "leave.append(_set(name, literal(value)))",
        f"{SETTINGS}test_one_statement_serves_declarations_from_three_zones",
    ),
    Safeguard(
        "declaring again keeps the meaning",
        planner("declare/sensitivity"),
        'settings = stored.get("declared_under")',
        "settings = {}",
        f"{SETTINGS}test_declaring_again_keeps_the_meaning_until_a_new_approval_changes_it",
    ),
    Safeguard(
        "a cast with no stored settings stops",
        planner("model/expression"),
        "if self.misread or self.lacks_settings(zone):",
        "if False:",
        f"{SETTINGS}test_a_cast_whose_settings_are_not_stored_removes_nothing",
    ),
    Safeguard(
        "a row_keep of zero means keep",
        planner("model/policy"),
        "nullif(greatest({row_keep.sql}, interval '0'), interval '0')",
        "{row_keep.sql}",
        f"{CLOCKS}test_a_rows_own_period_is_clamped_between_the_bounds",
    ),
    Safeguard(
        "a stray number keeps its row",
        planner("model/clock"),
        'f"{clock} >= {self.constant(EARLIEST)}",',
        "None,",
        f"{CLOCKS}test_a_stray_value_stops_nothing_even_when_it_is_all_that_is_left",
    ),
    Safeguard(
        "a declaration is rehearsed again after a rival",
        sql("declare/begin"),
        "IF retention._declarations_version() <> version THEN",
        "IF false THEN",
        "declare/test_declaring.py::"
        "test_a_declaration_is_judged_again_if_another_commits_after_its_rehearsal",
    ),
]
