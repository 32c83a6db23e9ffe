"""The process that keeps a run's pool of workers, and lends it to one borrower at a time.

The next borrower gets new workers if the last one left work unfinished, as a killed stage does, or
kept them for long. Calls and results pass through as bytes, so the keeper imports none of their
libraries.
"""

import gc
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from multiprocessing.connection import Connection
from pathlib import Path

from batchwright.work.lifetime import end_with
from batchwright.work.machine import ONE_THREAD
from batchwright.work.pool import FOR_MANY_STAGES, OwnPool, choose_socket_folder

_LONG_LOAN_SECONDS = 8
"""Workers grow during long work, and beside it their replacement costs little."""


def _work(loan: bytes, pickled: bytes) -> bytes:
    _begin(loan)
    try:
        return pickle.dumps((pickle.loads(pickled)(), None), 5)
    except Exception as error:
        error.add_note(story := f"In a worker: {traceback.format_exc()}")
        with suppress(Exception):
            pickle.loads(pickled := pickle.dumps((None, error)))
            return pickled
        return pickle.dumps((None, RuntimeError(story)))


@lru_cache(1)
def _begin(loan: bytes) -> None:
    from batchwright.sources.paths import forget_listings

    folder, sys.path[:], environment, _ = pickle.loads(loan)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment, **ONE_THREAD)
    forget_listings()


class _Keeper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[int, OwnPool] = {}
        """By the number of workers."""

    def prepare(self, count: int) -> None:
        self._keep(count, self._take(count))

    def lend(self, connection: Connection) -> None:
        with connection, suppress(EOFError, OSError):
            count, loan = connection.recv()
            pool, unfinished, sending = self._take(count), set[int](), threading.Lock()
            started = time.monotonic()

            def answer(number: int, done: Future[bytes]) -> None:
                error = done.exception()
                with sending, suppress(OSError):
                    unfinished.discard(number)
                    pickled = pickle.dumps((None, error)) if error else done.result()
                    connection.send((number, pickled))

            with suppress(EOFError, OSError, RuntimeError):  # A broken pool takes no more.
                for number, pickled in iter(connection.recv, None):
                    unfinished.add(number)
                    future = pool.submit(partial(_work, loan, pickled))
                    future.add_done_callback(partial(answer, number))
            with sending:
                is_busy = bool(unfinished)
            if is_busy or time.monotonic() - started > _LONG_LOAN_SECONDS:
                pool.close()
            else:
                self._keep(count, pool)

    def _take(self, count: int) -> OwnPool:
        with self._lock:
            if idle := self._idle.pop(count, None):
                if idle.start():
                    return idle
                idle.close()
            (pool := OwnPool(count, [__name__, *FOR_MANY_STAGES])).start()
            return pool

    def _keep(self, count: int, pool: OwnPool) -> None:
        with self._lock:
            if self._idle.setdefault(count, pool) is not pool:  # A stage had borrowed twice.
                pool.close()


def keep_pool(descriptor: str, flow: str, count: str) -> None:
    """Serves the socket with that descriptor. It starts `count` workers before it is asked."""
    end_with(int(flow))
    gc.enable()
    listener, keeper = socket.socket(fileno=int(descriptor)), _Keeper()
    choose_socket_folder(str(Path(listener.getsockname()).parent))
    os.chdir("/")  # A worker begins in our folder, and any other may be gone by then.
    if int(count):
        keeper.prepare(int(count))
    while True:
        connection = Connection(listener.accept()[0].detach())
        threading.Thread(target=keeper.lend, args=[connection], daemon=True).start()
