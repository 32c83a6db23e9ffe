"""An HTTP proxy on loopback that counts what it passes on, and spoils the replies it is told to."""

import socket
import struct
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ("stall", "trickle", "reset", "503", "cut", "short", "flipped", "whole")
ERRORS = {
    "503": (503, "SlowDown"),
    "refused": (403, "InvalidAccessKeyId"),
    "gone": (404, "NoSuchKey"),
}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.fault = lambda request: None
        """Given the object's path and the range asked for, names the fault to inject, if any."""
        self.served, self.injected, self.headers = [], [], []

    def ranges(self):
        """The requests for items that were served faithfully."""
        return [request for request in self.served if request[1]]

    def handle_error(self, request, client_address):
        """Clients hang up when they end."""

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        proxy, request = self.server, (self.path, self.headers.get("Range"))
        with proxy.lock:
            proxy.headers.append(self.headers)
            fault = proxy.fault(request)
            proxy.injected.append(fault) if fault else proxy.served.append(request)
        self.close_connection = fault in ("stall", "trickle", "reset", "cut")
        if fault == "stall":
            self.connection.settimeout(30)
            with suppress(OSError):
                self.connection.recv(1)  # Until the client gives up.
        elif fault == "trickle":
            self.wfile.write(b"HTTP/1.1 206 Partial Content\r\nServer: ")
            for _ in range(1500):  # Until the client gives up.
                self.wfile.write(b"x")
                time.sleep(0.02)
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault in ERRORS:
            status, code = ERRORS[fault]
            # Real stores quote the request's credentials in such messages.
            message = f"<Message>{self.headers['Authorization']}</Message>"
            self.reply(status, f"<Error><Code>{code}</Code>{message}</Error>".encode())
        else:
            self.pass_on(fault)

    def pass_on(self, fault):
        headers = {k: v for k, v in self.headers.items() if (k, fault) != ("Range", "whole")}
        with closing(HTTPConnection("127.0.0.1", self.server.upstream, timeout=30)) as upstream:
            upstream.request("GET", self.path, headers=headers)
            response = upstream.getresponse()
            body = response.read()
        if fault == "flipped":
            body = bytes([body[0] ^ 1]) + body[1:]
        half = body[: len(body) // 2]
        length = len(body) if fault == "cut" else None
        self.reply(response.status, half if fault in ("cut", "short") else body, length)

    def reply(self, status, body, length=None):
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
