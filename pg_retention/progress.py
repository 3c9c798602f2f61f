"""A purge's progress: bars on a terminal, and an occasional line in a log."""

from __future__ import annotations

import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self
from uuid import UUID

from pg_retention import output, sqlstates

if TYPE_CHECKING:
    from psycopg.errors import Diagnostic
    from rich.progress import Progress as Bars
    from rich.progress import TaskID

_PROGRESS = re.compile(r"(.*): ([0-9]+) rows? so far", re.DOTALL)
_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, planned: Mapping[str, int], whole: str = "all policies") -> None:
        self._planned, self._title = planned, whole
        self._done: dict[str, Counter[UUID | None]] = {}
        self._lock = threading.Lock()
        self._last_line = time.monotonic()
        self._bars = _bars() if sys.stderr.isatty() and not output.is_diverted() else None
        self._bar_of: dict[str, TaskID] = {}

    def __enter__(self) -> Self:
        if self._bars:
            total = sum(self._planned.values()) or None
            self._whole = self._bars.add_task(self._title, total=total)
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def hear(self, call_id: UUID, notice: Diagnostic) -> bool:
        """Take in a notice from one call, and say whether it was about progress."""
        found = _PROGRESS.fullmatch(notice.message_primary or "")
        if notice.sqlstate != sqlstates.PROGRESS or not found:
            return False
        self.reach(found[1], int(found[2]), call_id)
        return True

    def reach(self, name: str, rows: int, call_id: UUID | None = None) -> None:
        with self._lock:
            self._done.setdefault(name, Counter())[call_id] = rows
            self._show(name)

    def _show(self, policy: str) -> None:
        rows = self._done[policy].total()
        if self._bars:
            if policy not in self._bar_of:
                total = self._planned.get(policy) or None
                self._bar_of[policy] = self._bars.add_task(output.plain(policy), total=total)
            self._bars.update(self._bar_of[policy], completed=rows)
            self._bars.update(self._whole, completed=sum(c.total() for c in self._done.values()))
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            output.remark(f"{policy}: {output.count(rows, 'row')} so far")


def _bars() -> Bars:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    # Room for the terminal's echo of ^C, which would otherwise wrap and strand a line.
    console.width -= 3
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f} rows", justify="right"),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
