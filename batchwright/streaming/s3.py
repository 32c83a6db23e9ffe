"""Reads from S3 with plain signed requests, and leaves whatever goes wrong to the driver.

A shuffled epoch makes a request for each item, and s3fs spends several milliseconds on one: more
than it takes to decrypt, check and collate the item.
"""

from __future__ import annotations

import os
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from batchwright.sources.per_process import PerProcess
from batchwright.sources.remote import CONNECTIONS, Remote, patience
from batchwright.streaming.connections import Connections

if TYPE_CHECKING:
    from botocore.credentials import ReadOnlyCredentials
    from botocore.session import Session

# S3 accepts a signature for 15 minutes, and botocore renews credentials 10 before they expire.
_SIGNED_SECONDS, _SIGNATURES_KEPT = 120, 4096
_MOST_MISSES = 4 * CONNECTIONS


class S3Access(NamedTuple):
    """What DVC's configuration says of an S3 remote. None leaves a matter to botocore."""

    endpoint: str | None = None
    region: str | None = None
    profile: str | None = None
    keys: tuple[str, str, str | None] | None = None
    anonymous: bool = False
    verify: bool | str | None = None

    def __repr__(self) -> str:
        return "S3Access(...)"


class S3Remote(Remote):
    """Only the first try at each read is ours. The driver makes any others, and explains them."""

    def __init__(self, url: str, options: Mapping[str, object], access: S3Access) -> None:
        super().__init__(url, options)
        self._misses = 0
        """Reads in a row that only the driver managed. A store may want what we do not send."""
        self._place, self._access = url.removeprefix("s3://").rstrip("/"), access
        self._finding, self._found = PerProcess(threading.Lock), list[_Bucket | None]()

    def read(
        self,
        path: str,
        start: int | None = None,
        stop: int | None = None,
        *,
        is_right: Callable[[bytes], bool] = lambda content: True,
        most_bytes: int = 0,
    ) -> bytes:
        if self._misses < _MOST_MISSES and (bucket := self._bucket()):
            content = bucket.get(path, start or 0, stop)
            if content is not None and is_right(content):
                self._misses = 0
                return content
        content = super().read(path, start, stop, is_right=is_right, most_bytes=most_bytes)
        self._misses += 1
        return content

    def _bucket(self) -> _Bucket | None:
        """Found on first use, since a dataset that is all in the cache needs no network."""
        with self._finding():
            if not self._found:
                self._found.append(None)
                # The driver meets the same trouble, such as an unknown profile, and explains it.
                with suppress(Exception):
                    access = self._access
                    if not access.endpoint:
                        access = self.retried("", self._as_driver_finds)
                    if not _is_behind_proxy(access.endpoint or ""):
                        self._found[0] = _Bucket(self._place, access)
            return self._found[0]

    def _as_driver_finds(self, files: AbstractFileSystem, url: str) -> S3Access:
        """Amazon's endpoint depends on the bucket's region, and on many of botocore's settings."""
        client = sync(files.loop, files.get_s3, self._place.partition("/")[0]).meta
        region = "us-east-1" if client.region_name == "aws-global" else client.region_name
        return self._access._replace(endpoint=client.endpoint_url, region=region)


class _Bucket:
    """A forked worker goes on with its parent's credentials and signatures while they last."""

    def __init__(self, place: str, access: S3Access) -> None:
        from botocore.session import Session

        self._access, self._url = access, f"{(access.endpoint or '').rstrip('/')}/{quote(place)}"
        self._session = PerProcess(lambda: Session(profile=access.profile))
        session, began = self._session(), time.monotonic()
        self._region = access.region or session.get_config_variable("region") or "us-east-1"
        self._period = lambda: int((time.monotonic() - began) / _SIGNED_SECONDS)
        self._credentials = lru_cache(1)(self._present_credentials)
        self._signed = lru_cache(_SIGNATURES_KEPT)(self._request)
        self._credentials(0)
        tls = {"http": lambda: None, "https": lambda: _tls(access.verify, session)}
        self._connections = Connections(self._url, tls[urlsplit(self._url).scheme]())

    def get(self, path: str, start: int, stop: int | None) -> bytes | None:
        try:
            target, headers = self._signed(path, self._period())
        except Exception:  # Each source of credentials has errors of its own.
            return None
        if start or stop is not None:
            headers = {**headers, "Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
        nbytes = None if stop is None else stop - start
        # Another try is quicker than waiting long for one that has stalled.
        return self._connections.get(target, headers, nbytes, silence=patience() / 16)

    def _request(self, path: str, period: int) -> tuple[str, dict[str, str]]:
        """The signature does not cover the range, so one serves for all items of a shard."""
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        parts = urlsplit(url := f"{self._url}/{quote(path)}")
        request = AWSRequest("GET", url, {"Host": parts.netloc})
        if not self._access.anonymous:
            S3SigV4Auth(self._credentials(period), "s3", self._region).add_auth(request)
        return parts.path, dict(request.headers.items())

    def _present_credentials(self, period: int) -> ReadOnlyCredentials | None:
        from botocore.credentials import Credentials

        if self._access.anonymous:
            return None
        keys = self._access.keys
        found = Credentials(*keys) if keys else self._session().get_credentials()
        return found.get_frozen_credentials()


def _is_behind_proxy(endpoint: str) -> bool:
    parts = urlsplit(endpoint)
    return parts.scheme in getproxies() and not proxy_bypass(parts.netloc)


def _tls(verify: bool | str | None, session: Session) -> ssl.SSLContext:
    """It trusts the certificates that botocore would."""
    from botocore.httpsession import get_cert_path

    if verify is None:
        verify = session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE") or True
    if verify is not False:
        return ssl.create_default_context(cafile=get_cert_path(verify))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
