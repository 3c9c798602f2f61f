"""The safeguards of the tasks that erase, and of replaying requests after a restore."""

from ..safeguard import Safeguard
from .command import command

REPLAYED = "cli/test_replay.py::test_a_restored_database_forgets_whom_the_original_forgot"

SAFEGUARDS = [
    Safeguard(
        "a replay places the holds that the backup lacks",
        command("erasure/replay"),
        "for hold in work.holds:",
        "for hold in work.holds[:0]:",
        REPLAYED,
    ),
    Safeguard(
        "a replay passes over an id that may go to somebody new",
        command("erasure/replay"),
        "work.passed_over.append(request)",
        "work.requests.append(request)",
        REPLAYED,
    ),
    Safeguard(
        "a replay needs the minimums that the file has",
        command("erasure/replay"),
        "if lacking:",
        "if False:",
        REPLAYED,
    ),
    Safeguard(
        "a replay is refused on another database",
        command("erasure/replay"),
        "if saved.origin != now.origin:",
        "if False:",
        "cli/test_replay.py::test_a_file_of_another_database_or_half_a_file_is_not_replayed",
    ),
]
