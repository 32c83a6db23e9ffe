"""Runs calls in child processes, so that a sample which crashes or hangs a decoder is found."""

import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextvars import ContextVar
from importlib import import_module
from multiprocessing.context import ForkServerContext
from multiprocessing.synchronize import RLock
from multiprocessing.util import get_temp_dir
from typing import NamedTuple

from pebble import ProcessExpired, ProcessPool

from batchwright.errors import MachineError, Rejected
from batchwright.work.lifetime import end_with
from batchwright.work.machine import socket_folder

Call = Callable[[], object]
# Any other signal comes from outside. A bus error is a mapped file that the machine failed to read.
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
_TICK_SECONDS, _SUSPENSION_SECONDS = 0.25, 1.0
_TRIES_AFTER_A_KILL = 3
_PRELOADED = "batchwright.work.preloading"
PRELOADS = (_PRELOADED, __name__)
_LIMIT = ContextVar("limit", default=0)
"""The seconds that a call may take, while a worker makes one."""


class DecoderFailed(Rejected):
    """A crash or a hang. The machine may share the blame, so it is never cached."""


class Done(NamedTuple):
    outcomes: list[object]
    """For each call, its result or the `Rejected` that it raised."""
    seconds: float


def _prepare_worker(variables: dict[str, str]) -> None:
    os.environ.update(variables)  # The fork server may be older than our stage.
    import_module(_PRELOADED)  # The program may have started the fork server before we did.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if (parent := multiprocessing.parent_process()) and parent.pid:
        end_with(parent.pid)


def choose_socket_folder(folder: str | None) -> None:
    """multiprocessing keeps its sockets in the first temporary folder that it is given."""
    usual, tempfile.tempdir = tempfile.tempdir, folder
    try:
        get_temp_dir()
    finally:
        tempfile.tempdir = usual


def restart_clock() -> None:
    """Gives a worker's call its whole time limit again, as for each sample of a partition."""
    if limit := _LIMIT.get():
        signal.alarm(limit)


def _make_calls(calls: Sequence[Call], limit: int) -> Done:
    outcomes, started = [], time.perf_counter()
    outside = _LIMIT.set(limit)
    try:
        for call in calls:
            signal.alarm(limit)  # Unhandled, so that it ends compiled code too.
            try:
                outcomes.append(call())
            except Rejected as rejection:
                outcomes.append(Rejected(rejection.code, rejection.message))
    finally:
        signal.alarm(0)
        _LIMIT.reset(outside)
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
        choose_socket_folder(socket_folder())
        # Plain fork would copy locks that pyarrow's and our own threads hold.
        self._context = context = _KeepingLocks()
        context.set_forkserver_preload(list(PRELOADS))
        ours = {key: text for key, text in os.environ.items() if key.startswith("BATCHWRIGHT_")}
        self._pool = ProcessPool(
            count, initializer=_prepare_worker, initargs=[ours], context=context
        )

    def submit(self, calls: Sequence[Call]) -> Future[Done]:
        try:
            return self._pool.schedule(_make_calls, [calls, self._limit])
        except RuntimeError as error:  # The pool broke after the last result, as in a shutdown.
            raise _lost(error) from error

    def result(self, calls: Sequence[Call], future: Future[Done]) -> Done:
        started = time.perf_counter()
        try:
            try:
                return future.result()
            except ProcessExpired as death:
                # Nobody watched this try for a suspension, so running out of time proves nothing.
                counts = len(calls) == 1 and death.exitcode != -signal.SIGALRM
                deaths = [death.exitcode] if counts else []
            outcomes = [self._alone(call, list(deaths)) for call in calls]
        except BrokenProcessPool as error:
            raise _lost(error) from error
        return Done(outcomes, time.perf_counter() - started)

    def close(self) -> None:
        self._pool.stop()
        self._pool.join()
        self._context.locks.clear()

    def _alone(self, call: Call, deaths: list[int]) -> object:
        """Repeats one call until it returns, or its deaths show whose fault they are."""
        while True:
            crashes = [code for code in deaths if code >= 0 or -code in _CRASHES]
            if len(crashes) == 2:
                code = crashes[-1]
                how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
                return DecoderFailed(
                    "decoder_crashed",
                    f"It crashed its decoder ({how}). Save it anew, or remove it.",
                )
            if len(deaths) - len(crashes) == _TRIES_AFTER_A_KILL:
                raise MachineError(
                    "A worker was killed again and again, probably for lack of memory. Use fewer "
                    "--workers, or a machine with more."
                )
            lost = _seconds_suspended(future := self.submit([call]))
            try:
                return future.result().outcomes[0]
            except ProcessExpired as death:
                if death.exitcode != -signal.SIGALRM:
                    deaths.append(death.exitcode)
                elif lost < self._limit / 10:
                    return DecoderFailed(
                        "decoder_hung",
                        f"Decoding took over {self._limit} s. Mend or remove the sample, or raise "
                        "limits.seconds if it is merely large.",
                    )


def _lost(error: Exception) -> MachineError:
    return MachineError(f"The worker processes were lost ({error}). Run again.")


def _seconds_suspended(future: Future[Done]) -> float:
    """Waits for it. A worker's alarm runs on through Ctrl-Z, or a scheduler's suspension."""
    lost, before = 0.0, time.monotonic()
    while not future.done():
        wait([future], _TICK_SECONDS)
        now = time.monotonic()
        if now - before > _SUSPENSION_SECONDS:
            lost += now - before
        before = now
    return lost
