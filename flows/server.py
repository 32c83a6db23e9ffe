"""Starts and stops a Prefect server of our own."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Literal, Self

from batchwright.errors import BatchwrightError
from batchwright.network import host_in_url, listen, reachable_host

_START_SECONDS = 300


class PrefectServer:
    """It starts in the background, so that the caller can import Prefect meanwhile."""

    def __init__(self, folder: Path, host: str = "127.0.0.1", port: int = 0) -> None:
        self._log = folder / "server.log"
        self._socket: socket.socket = listen(host, port, "--port")
        self._address = reachable_host(host), self._socket.getsockname()[1]
        self.url = f"http://{host_in_url(self._address[0])}:{self._address[1]}"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        if self._process:
            self._process.kill()  # SQLite loses nothing that it has committed.
            self._process.wait()

    def start(
        self, lifetime: Literal["bare", "temporary", "lasting"], settings: Mapping[str, str]
    ) -> None:
        """A bare server is a temporary one that only answers requests, from a ready database."""
        descriptor = self._socket.fileno()
        module = "batchwright.flows.server_process"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(descriptor), lifetime, str(os.getpid())],
                cwd=self._log.parent,  # Away from the user's .env and prefect.toml.
                env={**os.environ, **settings},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                start_new_session=True,  # Ctrl-C must leave it time to hear how the run ended.
            )
        self._socket.close()

    def wait_until_ready(self) -> None:
        # The socket listens already, so the request waits in its queue, or fails with the server.
        connection = HTTPConnection(*self._address, timeout=_START_SECONDS)
        try:
            connection.request("GET", "/api/health")
            connection.getresponse().read()
        except (OSError, HTTPException):
            last_lines = "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])
            raise BatchwrightError(
                f"Prefect's server did not start. `dvc repro` builds without it.\n{last_lines}"
            ) from None
        finally:
            connection.close()
