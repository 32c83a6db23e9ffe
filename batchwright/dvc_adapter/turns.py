"""Lets threads share one DVC repository, which is not made for them, by taking turns.

DVC lets go of its lock while a stage's command runs. That is when another thread gets its turn.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dvc.lock import LockBase
from dvc.repo import Repo


class Turns(LockBase):
    """Stands in for the repository's lock. Hold it, in a `with` block, for any use of DVC."""

    def __init__(self, repo: Repo) -> None:
        self._lock, self._forget, self._turn = repo.lock, repo._reset, threading.Lock()

    @property
    def is_locked(self) -> bool:
        return bool(self._lock.is_locked)

    def lock(self) -> None:
        self._turn.acquire()
        self._lock.lock()

    def unlock(self) -> None:
        self._lock.unlock()

    def reset(self) -> None:
        """DVC closes what it has open after it unlocks, so the turn ends only here."""
        try:
            self._forget()
        finally:
            if not self.is_locked:
                self._turn.release()

    def __enter__(self) -> None:
        try:
            self.lock()
        except BaseException:
            self.reset()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            if self.is_locked:  # DVC may have failed to take it back after a command.
                self.unlock()
        finally:
            self.reset()

    @contextmanager
    def given_up(self) -> Iterator[None]:
        """For a thread that has the turn, and must wait for something."""
        self.__exit__()
        try:
            yield
        finally:
            self.lock()


@contextmanager
def taking_turns(repo: Repo) -> Iterator[Turns]:
    """Call it with the repository's lock held."""
    usual, turns = repo.lock, Turns(repo)
    usual.unlock()
    repo.lock, vars(repo)["_reset"] = turns, turns.reset
    try:
        yield turns
    finally:
        repo.lock = usual
        del vars(repo)["_reset"]
        usual.lock()
