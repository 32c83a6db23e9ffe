"""The threads that download, which all datasets of a process share."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

from batchwright.sources.per_process import PerProcess
from batchwright.sources.remote import CONNECTIONS

T = TypeVar("T")
R = TypeVar("R")
_FIRST_THREADS = 8


class _Pool:
    """Unlike ThreadPoolExecutor, it lets a process end while a request is still being retried."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._counting = threading.Lock()
        self._threads = self._given = self._done = 0

    def start(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        self._count(given=1)

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._count(done=1)

    def _count(self, given: int = 0, done: int = 0) -> None:
        """Threads are added by degrees, or their handshakes would hold up the first batch."""
        with self._counting:
            self._given, self._done = self._given + given, self._done + done
            allowed = min(_FIRST_THREADS + self._done // 2, CONNECTIONS)
            if self._threads >= min(allowed, self._given - self._done):
                return
            self._threads += 1
        threading.Thread(target=self._work, name="batchwright-download", daemon=True).start()


_POOL = PerProcess(_Pool)


def in_background(job: Callable[[], None]) -> None:
    """Jobs start in the order given. They must not raise."""
    _POOL().start(job)


def all_at_once(function: Callable[[T], R], values: Iterable[T]) -> list[R]:
    """Like `map`. After a failure, the calls that have not begun are dropped."""

    def start(value: T) -> Future[R]:
        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(value))
                except Exception as error:
                    future.set_exception(error)

        future: Future[R] = Future()
        in_background(job)
        return future

    futures = list(map(start, values))
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
