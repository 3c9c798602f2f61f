"""A safeguard: its text, what stands there without it, and the test that must then fail."""

from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Safeguard:
    name: str
    file: str
    text: str
    without: str
    test: str
    # A condition that would notice the safeguard's absence and stop everything.
    self_check: str = ""

    def removed_from(self, root):
        """Return the file's text without the safeguard."""
        source = (root / self.file).read_text()
        if self.text not in source:
            raise LookupError(f"{self.file} no longer has {self.text!r}")
        return source.replace(self.text, self.without).replace(self.self_check, "")


def sql(name):
    return f"sql/routines/{name}.sql"


def planner(name):
    return f"plpython/retention_planner/{name}.py"


def purge_race(case, level="read_committed"):
    test = "test_a_purge_yields_to_a_change_that_commits_under_it"
    return f"concurrency/test_races.py::{test}[{case}-{level}]"


def trim_race(rival):
    test = "test_a_trim_yields_to_a_change_that_is_open_or_newer_than_its_snapshot"
    return f"concurrency/test_races.py::{test}[trim-{rival}-repeatable_read]"


def drop_race(rival):
    test = "test_a_drop_yields_to_a_change_that_commits_under_it"
    return f"concurrency/test_partition_races.py::{test}[{rival}-read_committed]"


def listing_race(change):
    test = "test_the_audit_names_the_rows_that_went_and_not_those_listed"
    return f"purge/test_reading_ahead.py::{test}[{change}]"


def leak(fault):
    return f"security/test_no_leak.py::test_an_error_shows_no_row_content_anywhere[{fault}]"
