"""Prefect's server, on a socket that it inherits. It ends with its parent.

`prefect server start` and Prefect's own temporary server would outlive a parent that is killed.
"""

import gc
import os
import socket
import sqlite3
import sys
from functools import partial
from typing import Any, Literal

from batchwright.work.lifetime import end_with

NO_LOG_VARIABLE = "BATCHWRIGHT_SERVER_WITHOUT_WAL"


class _KeepingItsJournal(sqlite3.Connection):
    """Prefect asks each connection for a write-ahead log, and has no setting against it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.set_authorizer(_ignoring_journal_modes)


def _ignoring_journal_modes(action: int, name: str | None, *_: str | None) -> int:
    is_mode = action == sqlite3.SQLITE_PRAGMA and name == "journal_mode"
    return sqlite3.SQLITE_IGNORE if is_mode else sqlite3.SQLITE_OK


def main() -> None:
    descriptor, lifetime = int(sys.argv[1]), sys.argv[2]
    end_with(int(sys.argv[3]))
    if os.environ.get(NO_LOG_VARIABLE):
        vars(sqlite3)["connect"] = partial(sqlite3.connect, factory=_KeepingItsJournal)
    gc.disable()  # Starting makes a million lasting objects, and no garbage to speak of.
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=lifetime != "lasting")
    gc.freeze()
    gc.enable()
    # Start-up migrates the database, and starts services that poll for as long as the run lasts.
    lifespan: Literal["on", "off"] = "off" if lifetime == "bare" else "on"
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan=lifespan))
    server.run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main()
