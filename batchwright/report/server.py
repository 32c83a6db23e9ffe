"""Serves a folder of reports, read-only."""

import base64
import hmac
import ipaddress
import os
import re
import shutil
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, BinaryIO

from batchwright.errors import UsageError
from batchwright.network import host_in_url, is_loopback, listen, reachable_host

_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".csv": "text/csv; charset=utf-8",
    ".parquet": "application/vnd.apache.parquet",
}
# Reports lie side by side and have plain names, so no path needs decoding or resolving.
_PATH = re.compile(r"/([A-Za-z][A-Za-z0-9_.-]*)?(\?.*)?")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]+)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def serving_reports(folder: Path, host: str, port: int, password: str | None) -> Iterator[str]:
    """Serves from a thread, and yields the address. `password` is "user:secret"."""
    if not password and not is_loopback(host):
        raise UsageError(f"Other machines can reach {host}, so reports there need a password.")
    with _Server(listen(host, port, "--report-port"), folder, host, password) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True)
        thread.start()
        try:
            # Links are followed on other machines, where a wildcard or loopback leads nowhere.
            name = host if reachable_host(host) == host else socket.gethostname()
            yield f"http://{host_in_url(name)}:{server.socket.getsockname()[1]}"
        finally:
            server.shutdown()
            thread.join()


def is_own_host(header: str, listening_on: str) -> bool:
    """Whether a Host header names this machine. Any port will do, since tunnels change it."""
    if not (found := _HOST.fullmatch(header.lower())):
        return False
    name = found[1] or found[2]
    if is_loopback(name) or is_loopback(listening_on):
        return is_loopback(name)
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))  # Only a name can be rebound to us.
    own = (listening_on, socket.gethostname(), f"{socket.gethostname()}.local")
    return name in map(str.lower, own) or name == socket.getfqdn().lower()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, folder: Path, host: str, password: str | None):
        super().__init__((host, 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.folder, self.host = listener, folder, host
        self.credentials = base64.b64encode(password.encode()) if password else None


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):  # A closed tab is no fault.
            super().handle()

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host") or []
        if len(hosts) != 1 or not is_own_host(hosts[0], self.server.host):
            self._refuse(HTTPStatus.FORBIDDEN, "Use the address that `batchwright serve` printed.")
        elif not self._is_authorised():
            self._refuse(HTTPStatus.UNAUTHORIZED, "The password is in .batchwright/password.")
        elif self.path == "/favicon.ico":
            self._start(HTTPStatus.NO_CONTENT, "image/x-icon", 0)
        elif not (file := self._open()):
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such report. A run writes them.")
        else:
            with file:
                media_type = _MEDIA_TYPES[Path(file.name).suffix]
                self._start(HTTPStatus.OK, media_type, os.fstat(file.fileno()).st_size)
                if self.command == "GET":
                    shutil.copyfileobj(file, self.wfile)

    do_HEAD = do_GET

    def _read_only(self) -> None:
        self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, "Reports are read-only.")

    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _read_only

    def log_message(self, *_: Any) -> None:
        """The terminal belongs to the runs."""

    def _is_authorised(self) -> bool:
        if self.server.credentials is None:
            return True
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self.server.credentials)
        return matches and scheme.lower() == "basic"

    def _open(self) -> BinaryIO | None:
        if not (found := _PATH.fullmatch(self.path)):
            return None
        path = self.server.folder / (found[1] or "index.html")
        with suppress(OSError):
            if path.suffix in _MEDIA_TYPES and path.is_file() and not path.is_symlink():
                return path.open("rb")
        return None

    def _refuse(self, status: HTTPStatus, remedy: str) -> None:
        text = f"{status.phrase}. {remedy}\n".encode()
        self._start(status, "text/plain; charset=utf-8", len(text))
        if self.command != "HEAD":
            self.wfile.write(text)

    def _start(self, status: HTTPStatus, media_type: str, length: int) -> None:
        headers = {**_HEADERS, "Content-Type": media_type, "Content-Length": str(length)}
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="Batchwright reports", charset="UTF-8"'
        elif status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers["Allow"] = "GET, HEAD"
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
