"""GET requests over connections that stay open, with as little work around each as can be."""

import io
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import cast
from urllib.parse import urlsplit

from batchwright.sources.per_process import PerProcess
from batchwright.sources.remote import SLOWEST_BYTES_A_SECOND


class Connections:
    """To one server, for any thread or process. `tls` is for an https endpoint."""

    def __init__(self, endpoint: str, tls: ssl.SSLContext | None) -> None:
        parts = urlsplit(endpoint)
        self._address = (parts.hostname or "", parts.port or (443 if tls else 80))
        self._tls, self._idle = tls, PerProcess(deque[socket.socket])

    def get(
        self, path: str, headers: Mapping[str, str], nbytes: int | None, silence: float
    ) -> bytes | None:
        """The reply's body, or None after any failure, or if it is not the `nbytes` expected.

        It gives up after `silence` seconds without a byte, or when the bytes only trickle in.
        """
        lines = [f"GET {path} HTTP/1.1", *map(": ".join, headers.items()), "\r\n"]
        connection = None
        try:
            connection = self._connection(silence)
            connection.sendall("\r\n".join(lines).encode())
            reply = HTTPResponse(cast(socket.socket, _Incoming(connection, silence)))
            reply.begin()
            if reply.status not in (200, 206) or nbytes not in (None, reply.length):
                return None
            body = reply.read()
            if not reply.will_close:
                self._idle().append(connection)
                connection = None
            return body
        except (OSError, HTTPException):
            return None
        finally:
            if connection:
                connection.close()

    def _connection(self, silence: float) -> socket.socket:
        with suppress(IndexError):
            while _was_hung_up(connection := self._idle().pop()):
                connection.close()
            return connection
        connection = socket.create_connection(self._address, silence)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            return self._tls.wrap_socket(connection, server_hostname=self._address[0])
        return connection


class _Incoming(io.RawIOBase):
    """One reply's side of a connection. Each byte that comes earns it a little more time."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self._receive, self._deadline = connection.recv_into, time.monotonic() + seconds

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if time.monotonic() > self._deadline:
            raise TimeoutError
        nbytes = self._receive(buffer)
        self._deadline += nbytes / SLOWEST_BYTES_A_SECOND
        return nbytes


def _was_hung_up(idle: socket.socket) -> bool:
    events = select.poll()
    events.register(idle, select.POLLIN)
    return bool(events.poll(0))
