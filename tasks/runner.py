"""`batchwright-stage STAGE DATASET`, the command that dvc.yaml runs."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

SOCKET_VARIABLE = "BATCHWRIGHT_STAGE_SOCKET"
"""Names the socket of a process that will fork the stage for us: see `forking`."""


def main() -> int:
    try:
        if (status := _run_forked(sys.argv[1:])) is not None:
            return status
        # A command that hands its stage over needs none of the libraries that this brings.
        from batchwright.tasks.stage_process import run_here

        return run_here(sys.argv[1:], os.getppid())
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _run_forked(arguments: list[str]) -> int | None:
    """The stage's exit status, or None if no process is there to fork it."""
    if len(arguments) != 2 or not (address := os.environ.pop(SOCKET_VARIABLE, None)):
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
        except OSError:
            return None
        with suppress(OSError, ValueError), connection.makefile() as answer:
            folder = os.getcwd()  # noqa: PTH109 (importing pathlib takes a tenth of our time)
            request = [*arguments, dict(os.environ), folder, os.getpid(), os.getppid()]
            socket.send_fds(connection, [b" "], [1, 2])  # The fork writes where we would.
            connection.sendall(json.dumps(request).encode() + b"\n")
            return int(answer.readline())
    return 128 + signal.SIGKILL
