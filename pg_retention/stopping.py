"""Ctrl-C, SIGTERM and SIGHUP: note the request, and cancel what is running on the servers."""

import contextvars
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from pg_retention.server import Server

_Value = TypeVar("_Value")

# A cancel request that arrives between two statements is lost, so it is sent again.
_SECONDS_BETWEEN_CANCELS = 0.2

requested = threading.Event()


def _note(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    requested.set()


@contextmanager
def heeding_signals() -> Iterator[None]:
    """Within the block, a signal to stop sets `requested`. The same one again ends the program."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    is_inner = requested.is_set() or _note in map(signal.getsignal, numbers)
    if is_inner or threading.current_thread() is not threading.main_thread():
        yield
        return
    # nohup and a shell's `&` ask for a signal to be ignored.
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, _note) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        requested.clear()


def in_parallel(
    jobs: Sequence[Callable[[], _Value]], at_once: int, servers: list[Server]
) -> Iterator[_Value]:
    """Run the jobs in threads, and yield their results in order. A stop cancels on `servers`."""
    pool = ThreadPoolExecutor(at_once)
    futures = [pool.submit(contextvars.copy_context().run, job) for job in jobs]
    try:
        for future in futures:
            _wait(future, servers)
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _wait(future: Future[_Value], servers: list[Server]) -> None:
    while wait([future], _SECONDS_BETWEEN_CANCELS).not_done:
        for server in servers.copy() if requested.is_set() else ():
            server.cancel()
