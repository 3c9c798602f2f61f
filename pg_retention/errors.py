"""How a task ends when it does not succeed."""

import difflib
from collections.abc import Iterable

FAILED = 1
WORK_LEFT = 3


class Failure(Exception):
    """An error for the user, in PostgreSQL's style: facts in `detail`, advice in `hint`."""

    def __init__(self, message: str, *, detail: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.detail, self.hint = message, detail, hint


class NoExtension(Failure):
    """The database lacks the extension."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a hint that names the nearest of the known words, or all of them if none is near."""
    by_folded = {name.casefold(): name for name in known}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    return f"Choose from: {', '.join(sorted(by_folded.values())) or '(none)'}."
