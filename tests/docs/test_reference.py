"""The SQL reference lists every public routine with its real arguments, and every view."""

import re
from pathlib import Path

REFERENCE = (Path(__file__).parents[2] / "docs/reference/sql.md").read_text()
PUBLIC = "'retention'::regnamespace AND left({}, 1) <> '_'"


def test_each_routine_is_listed_with_its_arguments(db):
    listed = {
        name: re.findall(r"\w+", arguments)
        for name, arguments in re.findall(r"`(\w+)\((.*?)\)`", REFERENCE)
    }
    real = db.rows(
        "SELECT proname, coalesce(proargnames[:pronargs], '{}') FROM pg_proc"
        f" WHERE pronamespace = {PUBLIC.format('proname')}"
    )
    assert listed == dict(real)


def test_each_view_is_listed(db):
    views = db.column(
        "SELECT relname FROM pg_class"
        f" WHERE relkind = 'v' AND relnamespace = {PUBLIC.format('relname')}"
    )
    assert [view for view in views if f"`{view}`" not in REFERENCE] == []
