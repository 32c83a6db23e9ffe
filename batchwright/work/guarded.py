"""Runs calls in child processes, so that a sample which crashes or hangs a decoder is found."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from multiprocessing.context import ForkServerContext
from multiprocessing.synchronize import RLock
from typing import Any, NamedTuple

from pebble import ProcessExpired, ProcessPool

from batchwright.errors import MachineError, Rejected

Call = Callable[[], Any]
# A kill comes from outside, and a bus error from a mapped file that the machine failed to read.
_NOT_THE_SAMPLE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP, -signal.SIGBUS)
_TRIES_AFTER_A_KILL = 3
_PRELOADED = "batchwright.work.preloading"


class DecoderFailed(Rejected):
    """A crash or a hang. The machine may share the blame, so it is never cached."""


class Done(NamedTuple):
    outcomes: list[Any]
    """For each call, its result or the `Rejected` that it raised."""
    seconds: float


def _prepare_worker() -> None:
    import_module(_PRELOADED)  # The program may have started the fork server before we did.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _make_calls(calls: Sequence[Call], limit: int) -> Done:
    outcomes, started = [], time.perf_counter()
    try:
        for call in calls:
            signal.alarm(limit)  # Unhandled, so that it ends compiled code too.
            try:
                outcomes.append(call())
            except Rejected as rejection:
                outcomes.append(Rejected(rejection.code, rejection.message))
    finally:
        signal.alarm(0)
    return Done(outcomes, time.perf_counter() - started)


class _KeepingLocks(ForkServerContext):
    """Pebble drops its locks before it ends the workers, and one still starting opens them."""

    def __init__(self) -> None:
        self.locks: list[RLock] = []

    def RLock(self) -> RLock:
        self.locks.append(lock := super().RLock())
        return lock


class LocalWorkers:
    """`limit` is the seconds that one call may take."""

    def __init__(self, count: int, limit: int) -> None:
        self.count, self._limit = count, limit
        # Plain fork would copy locks that pyarrow's and our own threads hold.
        self._context = context = _KeepingLocks()
        context.set_forkserver_preload([_PRELOADED, __name__])
        self._pool = ProcessPool(count, initializer=_prepare_worker, context=context)

    def submit(self, calls: Sequence[Call]) -> Future[Done]:
        return self._pool.schedule(_make_calls, [calls, self._limit])

    def result(self, calls: Sequence[Call], future: Future[Done]) -> Done:
        started = time.perf_counter()
        try:
            try:
                return future.result()
            except ProcessExpired as death:
                deaths = [death.exitcode] if len(calls) == 1 else []
            outcomes = [self._alone(call, list(deaths)) for call in calls]
        except BrokenProcessPool as error:
            raise MachineError(f"The worker processes were lost ({error}). Run again.") from error
        return Done(outcomes, time.perf_counter() - started)

    def close(self) -> None:
        self._pool.stop()
        self._pool.join()
        self._context.locks.clear()

    def _alone(self, call: Call, deaths: list[int]) -> Any:
        """Repeats one call until it returns, or its deaths show whose fault they are."""
        while True:
            own = [code for code in deaths if code not in _NOT_THE_SAMPLE]
            if -signal.SIGALRM in own:
                return DecoderFailed(
                    "decoder_hung",
                    f"Decoding took over {self._limit} s. Mend or remove the sample, or raise "
                    "limits.seconds if it is merely large.",
                )
            if len(own) == 2:
                how = signal.Signals(-own[-1]).name if own[-1] < 0 else f"exit status {own[-1]}"
                return DecoderFailed(
                    "decoder_crashed",
                    f"It crashed its decoder ({how}). Save it anew, or remove it.",
                )
            if len(deaths) - len(own) == _TRIES_AFTER_A_KILL:
                raise MachineError(
                    "A worker was killed again and again, probably for lack of memory. Use fewer "
                    "--workers, or a machine with more."
                )
            try:
                return self.submit([call]).result().outcomes[0]
            except ProcessExpired as death:
                deaths.append(death.exitcode)
