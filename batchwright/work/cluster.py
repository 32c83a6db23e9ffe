"""Runs the same guarded calls on a Dask cluster that shares our file system."""

from __future__ import annotations

import logging
import multiprocessing
import pickle
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from batchwright.errors import BatchwrightError, MachineError, UsageError
from batchwright.registry import kind_module
from batchwright.sources.paths import forget_listings, path_at
from batchwright.stages import MEASURE, STAGE_TABLE
from batchwright.version import __version__
from batchwright.work.guarded import Call, Done, LocalWorkers
from batchwright.work.pool import FOR_MANY_STAGES, OwnPool

if TYPE_CHECKING:
    from distributed import Future

_CONNECT_SECONDS, _FIRST_WORKER_SECONDS, _NO_WORKER_SECONDS = 5, 10, 60
_IDLE_SECONDS = 10


def _revisions(kind: str | None) -> dict[str, list[int]]:
    """Of each step: the common code's, and the kind's."""
    own = kind_module(kind).KIND.revisions if kind else {}
    common = {step.name: step.revision for step in (MEASURE, *STAGE_TABLE.values())}
    return {name: [common.get(name, 1), own.get(name, 1)] for name in {*common, *own}}


def _fault_here(
    version: str, paths: Sequence[str], kind: str | None, revisions: dict[str, list[int]]
) -> str | None:
    if __version__ != version:
        return f"has Batchwright {__version__}, not {version}. Install the same there."
    try:
        here = _revisions(kind)
    except BatchwrightError:
        return f"lacks the kind {kind}. Install it there."
    if differing := sorted(s for s in {*here, *revisions} if here.get(s) != revisions.get(s)):
        return (
            f"has another revision of the step {differing[0]}, and would give other results. "
            "Install the same code there, and restart it."
        )
    forget_listings()
    for path in paths:
        if not path_at(path).exists():
            return f"cannot see {path}. Mount it there at the same path, or give it access."
    return None


@dataclass
class _Pool:
    """One stage's child processes on a Dask worker."""

    workers: LocalWorkers
    users: int = 0
    timer: threading.Timer | None = None


_pools: dict[str, _Pool] = {}
_pools_lock = threading.Lock()
_Needs = tuple[str, list[str], str | None, dict[str, list[int]]]


def _run_here(stage: str, needs: _Needs, limit: int, pickled: bytes) -> Done:
    from distributed import get_worker

    worker = get_worker()
    with _pools_lock:
        if stage not in _pools:
            if fault := _fault_here(*needs):
                raise BatchwrightError(f"The Dask worker {worker.address} {fault}")
            # A nanny's worker is a daemon, which may have no children. Ours exit with it.
            multiprocessing.current_process().daemon = False
            count = worker.state.nthreads
            _pools[stage] = _Pool(LocalWorkers(count, limit, OwnPool(count, FOR_MANY_STAGES)))
        pool = _pools[stage]
        pool.users += 1
    try:
        calls = pickle.loads(pickled)
        return pool.workers.result(calls, pool.workers.submit(calls))
    finally:
        # A driver that is killed cannot close its pool, so one that falls idle closes itself.
        with _pools_lock:
            pool.users -= 1
            if pool.timer:
                pool.timer.cancel()
            pool.timer = threading.Timer(_IDLE_SECONDS, _close_here, [stage, False])
            pool.timer.daemon = True
            pool.timer.start()


def _close_here(stage: str, even_if_busy: bool = True) -> None:
    with _pools_lock:
        if stage not in _pools or (_pools[stage].users and not even_if_busy):
            return
        pool = _pools.pop(stage)
    pool.workers.close()


class ClusterWorkers:
    """Every worker must be able to see `paths`, and have our revisions of `kind`."""

    def __init__(
        self, address: str, limit: int, paths: Sequence[Path], kind: str | None = None
    ) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("--scheduler needs Dask. Run `pip install distributed`.") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._address, self._limit, self._stage = address, limit, uuid.uuid4().hex
        self._needs: _Needs = (__version__, list(map(str, paths)), kind, _revisions(kind))
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BatchwrightError(
                f"Cannot reach a Dask scheduler at {address}: {error}. Start it, correct the "
                "address, or leave out --scheduler."
            ) from None
        try:
            self.count = self._checked_thread_count()
        except BaseException:
            self._client.close()
            raise

    def submit(self, calls: Sequence[Call]) -> Future:
        arguments = (self._stage, self._needs, self._limit, pickle.dumps(calls, 5))
        return self._client.submit(_run_here, *arguments, pure=False)

    def result(self, calls: Sequence[Call], future: Future) -> Done:
        from distributed import KilledWorker

        # Dask lets a future wait for ever once the last worker is gone.
        last_seen = time.monotonic()
        try:
            while time.monotonic() - last_seen < _NO_WORKER_SECONDS:
                with suppress(TimeoutError):
                    return future.result(timeout=2)
                if self._client.nthreads():
                    last_seen = time.monotonic()
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise MachineError(f"The cluster at {self._address} failed: {error}") from error
        raise MachineError(f"The cluster at {self._address} lost all its workers. Start new ones.")

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run(_close_here, self._stage, on_error="ignore")
        self._client.close()

    def _checked_thread_count(self) -> int:
        try:
            self._client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise BatchwrightError(
                f"The cluster at {self._address} has no workers. Start some with `dask worker`."
            ) from None
        for worker, fault in self._client.run(_fault_here, *self._needs, on_error="return").items():
            if isinstance(fault, ImportError | AttributeError | TypeError):
                fault = f"lacks this build of Batchwright {__version__}. Install it there."
            if isinstance(fault, str):
                raise BatchwrightError(f"The Dask worker {worker} {fault}")
        return max(1, sum(self._client.nthreads().values()))
