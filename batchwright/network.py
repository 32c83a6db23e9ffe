"""Listening sockets, and the addresses at which browsers reach them."""

import ipaddress
import socket

from batchwright.errors import UsageError


def listen(host: str, port: int, flag: str) -> socket.socket:
    """`flag` is the option that chooses another port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another with {flag}."
        ) from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def reachable_host(host: str) -> str:
    """The address for this machine to call, given the one that a server listens on."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def host_in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host
