"""Reads objects through fsspec, from any thread or process, and tries again when that fails.

No message holds a credential. A library's own text may, so we neither quote it nor chain it.
"""

import math
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any, TypeVar
from urllib.parse import urlsplit

import fsspec

from batchwright.errors import BatchwrightError, MachineError, UsageError
from batchwright.sources.per_process import PerProcess

T = TypeVar("T")

CONNECTIONS = 32
"""The requests that one process may have under way."""
PATIENCE = "BATCHWRIGHT_REMOTE_PATIENCE"
_USUAL_PATIENCE, _FIRST_PAUSE, _LEAST_TRIES, _MOST_WRONG_REPLIES = 60.0, 0.05, 3, 6
SLOWEST_BYTES_A_SECOND = 100_000
_DRIVERS = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs", "hf": "huggingface-hub"}
_REFUSALS = ("Credential", "Authentication", "Token", "ProfileNotFound", "401", "403")
_S3_SESSIONS: list[Any] = []
_CLIENTS = PerProcess(dict[str, PerProcess[fsspec.AbstractFileSystem]])


class ObjectMissing(BatchwrightError):
    """The store answers, and has no such object."""


class AccessRefused(BatchwrightError):
    """There are no credentials, or the store does not accept them."""


class WrongReply(BatchwrightError):
    """The store gives other bytes than were expected."""


def patience() -> float:
    """The seconds for which a failing request is tried again."""
    text = os.environ.get(PATIENCE) or _USUAL_PATIENCE
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise UsageError(f"{PATIENCE} must be a number of seconds above 0, not {text!r}.")
    return seconds


def time_limit(files: fsspec.AbstractFileSystem, nbytes: int = 0) -> dict[str, float]:
    """The keyword that ends a call whose reply only trickles in, if the driver takes it."""
    seconds = patience() / 4 + nbytes / SLOWEST_BYTES_A_SECOND
    return {"timeout": seconds} if files.async_impl else {}


class Remote:
    """The objects under a URL or a folder. `options` are those of its fsspec file system."""

    def __init__(self, url: str, options: Mapping[str, object] | None = None) -> None:
        self._url, self._options = url.rstrip("/"), {**(options or {})}
        self._protocol = url.partition("://")[0] if "://" in url else "file"
        self._key = repr((self._protocol, self._options, patience(), _cloud_variables()))

    def __repr__(self) -> str:
        return f"Remote({self.shown()!r})"

    def shown(self, path: str = "") -> str:
        """An object's address, without the user, password or signature that a URL may hold."""
        base = self._url
        if self._protocol != "file":
            parts = urlsplit(base)
            base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        return f"{base}/{path}" if path else base

    def read(
        self,
        path: str,
        start: int | None = None,
        stop: int | None = None,
        *,
        is_right: Callable[[bytes], bool] = lambda content: True,
        most_bytes: int = 0,
    ) -> bytes:
        """An object, or a range of it. `most_bytes` bounds a whole one, for the time limit."""
        wanted = None if stop is None else stop - (start or 0)

        def once(files: fsspec.AbstractFileSystem, url: str) -> bytes:
            limit = time_limit(files, wanted or most_bytes)
            content: bytes = files.cat_file(url, start=start, end=stop, **limit)
            if wanted not in (None, len(content)):
                raise WrongReply(f"{len(content):,} bytes came instead of {wanted:,}")
            if not is_right(content):
                raise WrongReply("its bytes do not match their checksum")
            return content

        return self.retried(path, once)

    def retried(self, path: str, action: Callable[[fsspec.AbstractFileSystem, str], T]) -> T:
        """Calls `action(file system, URL of path)` until it succeeds, or patience runs out."""
        make = partial(_client, self._protocol, self._options, self.shown())
        files = _CLIENTS().setdefault(self._key, PerProcess(make))()
        seconds, began, wrong, shown = patience(), time.monotonic(), 0, self.shown(path)
        for tries in count(1):
            try:
                return action(files, f"{self._url}/{path}" if path else self._url)
            except Exception as error:
                failure = _failure(error, shown)
            wrong += isinstance(failure, WrongReply)
            waited = time.monotonic() - began
            if not isinstance(failure, WrongReply | MachineError):
                break
            if wrong == _MOST_WRONG_REPLIES or (waited > seconds and tries >= _LEAST_TRIES):
                remedy = f" Check the network and the store, or raise {PATIENCE} (in seconds)."
                failure = type(failure)(
                    f"Cannot read {shown}, after {tries} tries in {waited:.0f} s: {failure}."
                    + remedy * isinstance(failure, MachineError)
                )
                break
            # At random, so that the ranks of a job do not all come back at once.
            time.sleep(min(_FIRST_PAUSE * 2**tries, seconds / 8) * random.uniform(0.5, 1))
        raise failure


def _cloud_variables() -> list[tuple[str, str]]:
    """A client reads these when it is made, so one made before they changed is of no use."""
    clouds = ("AWS_", "GOOGLE_", "AZURE_", "HF_")
    return sorted(pair for pair in os.environ.items() if pair[0].startswith(clouds))


def _client(protocol: str, options: Mapping[str, object], shown: str) -> fsspec.AbstractFileSystem:
    try:
        driver = fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError):
        package = _DRIVERS.get(protocol)
        remedy = f"Run `pip install {package}`." if package else "Install its fsspec driver."
        raise UsageError(f"{shown} needs a driver for {protocol}://. {remedy}") from None
    if protocol == "s3":
        given = options.get("config_kwargs")
        config = {
            "max_pool_connections": CONNECTIONS,
            "connect_timeout": patience() / 4,
            "read_timeout": patience() / 4,
            "retries": {"total_max_attempts": 1},  # Its tries and ours would multiply.
            **(given if isinstance(given, dict) else {}),
        }
        # With more concurrency, s3fs first asks for each object's size.
        options = {"max_concurrency": 1, **options, "config_kwargs": config}
    try:
        files = driver(skip_instance_cache=True, **options)
        if protocol == "s3":
            _connect_to_s3(files)
    except Exception as error:
        reason = _reason(error)
    else:
        return files
    raise AccessRefused(
        f"Cannot connect to {shown} ({reason}). Check its endpoint, profile and credentials."
    )


def _connect_to_s3(files: fsspec.AbstractFileSystem) -> None:
    files.retries = 1
    # Most of the time to make a client goes on reading botocore's description of the API. A forked
    # worker can use its parent's, though not its parent's session.
    for first in _S3_SESSIONS:
        files.session = type(first)(**files.kwargs)
        files.session.register_component("data_loader", first.get_component("data_loader"))
    files.connect()
    _S3_SESSIONS[:] = _S3_SESSIONS or [files.session]


def _failure(error: Exception, shown: str) -> BatchwrightError:
    """What it means for the user. A `WrongReply` or a `MachineError` is worth another try."""
    if isinstance(error, BatchwrightError):
        return error
    reason = _reason(error)
    if isinstance(error, FileNotFoundError):
        where = ", nor does its bucket" if "NoSuchBucket" in reason else ""
        return ObjectMissing(f"{shown} does not exist{where}.")
    if isinstance(error, PermissionError) or any(word in reason for word in _REFUSALS):
        return AccessRefused(
            f"Access to {shown} was refused ({reason}). Check that your credentials are set, "
            "have not expired, and may read it."
        )
    if "416" in reason:
        return WrongReply("it is shorter than it should be")
    return MachineError(f"the last failed with {reason}")


def _reason(error: Exception) -> str:
    """The store's status and code if it gave any, or else the kind of failure."""
    for cause in _causes(error):
        if isinstance(reply := getattr(cause, "response", None), dict) and "Error" in reply:
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return " ".join(dict.fromkeys(map(str, (status, reply["Error"].get("Code")))))
        for name in ("status", "status_code", "code"):
            if isinstance(status := getattr(cause, name, None), int):
                return f"status {status}"
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # As gcsfs puts it.
        return "status 403"
    return type(error).__name__


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
