"""One pool of workers for a whole run, so that they import and load things only once.

A stage borrows it over a socket, from the process in `pool_keeper`.
"""

import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import count as numbers
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
POOL_VARIABLE = "BATCHWRIGHT_POOL_SOCKET"


class BorrowedPool:
    """Its workers take on the borrower's folder, import path and environment."""

    def __init__(self, connection: Connection, count: int) -> None:
        self._connection, self._numbers = connection, numbers()
        self._waiting: dict[int, Future[Any]] = {}
        self._is_lost = False
        loan = pickle.dumps((Path.cwd(), sys.path, dict(os.environ), uuid.uuid4()))
        connection.send((count, loan))
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._receiver.start()

    @classmethod
    def of_the_run(cls, count: int) -> Self | None:
        """None outside a flow run, or if the keeper is gone."""
        if address := os.environ.get(POOL_VARIABLE):
            with suppress(OSError):
                return cls(Client(address, "AF_UNIX"), count)
        return None

    def submit(self, call: Callable[[], T]) -> Future[T]:
        number, pickled = next(self._numbers), pickle.dumps(call, 5)
        future = self._waiting[number] = Future[T]()
        with suppress(OSError):
            self._connection.send((number, pickled))
            if not self._is_lost:
                return future
        raise BrokenProcessPool("the pool has ended")

    def close(self) -> None:
        with suppress(OSError):
            self._connection.send(None)
        self._receiver.join()
        self._connection.close()

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, pickled = self._connection.recv()
                _settle(self._waiting.pop(number), pickled)
        self._is_lost = True
        for future in list(self._waiting.values()):
            future.set_exception(BrokenProcessPool("the pool has ended"))


def _settle(future: Future[Any], pickled: bytes) -> None:
    try:
        result, error = pickle.loads(pickled)
    except Exception as unreadable:
        result, error = None, unreadable
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
