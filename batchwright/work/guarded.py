"""Runs calls in child processes, so that a sample which crashes or hangs a decoder is found."""

import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

from pebble import ProcessExpired

from batchwright.errors import MachineError, Rejected
from batchwright.work.pool import AnyPool, OwnPool

T = TypeVar("T")
Call = Callable[[], object]
# Any other signal comes from outside. A bus error is a mapped file that the machine failed to read.
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
_TICK_SECONDS, _SUSPENSION_SECONDS = 0.25, 1.0
_TRIES_AFTER_A_KILL = 3
_CLOCK_STEP_SECONDS = 0.01


class DecoderFailed(Rejected):
    """A crash or a hang. The machine may share the blame, so it is never cached."""


class Done(NamedTuple):
    outcomes: list[object]
    """For each call, its result or the `Rejected` that it raised."""
    seconds: float


@dataclass
class _Clock:
    limit: int = 0
    """The seconds that a call may take, while a worker makes one."""
    started: float = 0

    def start(self, limit: int) -> None:
        self.limit, self.started = limit, time.monotonic()
        signal.alarm(limit)  # Unhandled, so that it ends compiled code too.


_clock = _Clock()


def restart_clock() -> None:
    """Gives a worker's call its whole time limit again, as for each sample of a partition."""
    # Asking the system each time would cost as much as a short record does.
    if _clock.limit and time.monotonic() - _clock.started > _CLOCK_STEP_SECONDS:
        _clock.start(_clock.limit)


def outcome_of(call: Callable[[], T]) -> T | Rejected:
    """What it returns, or the `Rejected` that it raises. It gets the whole time limit."""
    restart_clock()
    try:
        return call()
    except Rejected as rejection:
        return Rejected(rejection.code, rejection.message)


def _make_calls(calls: Sequence[Call], limit: int) -> Done:
    started = time.perf_counter()
    _clock.start(limit)
    try:
        return Done(list(map(outcome_of, calls)), time.perf_counter() - started)
    finally:
        _clock.start(0)


class LocalWorkers:
    """`limit` is the seconds that one call may take, or 0. They close the `pool` that they get."""

    def __init__(self, count: int, limit: int, pool: AnyPool | None = None) -> None:
        self.count, self._limit, self._pool = count, limit, pool or OwnPool(count)

    def submit(self, calls: Sequence[Call]) -> Future[Done]:
        try:
            return self._pool.submit(partial(_make_calls, calls, self._limit))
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
        self._pool.close()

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
