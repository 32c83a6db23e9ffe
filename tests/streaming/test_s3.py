"""Our own requests to S3, which the driver stands behind."""

import hashlib
import hmac
import re

import pytest

import batchwright as bw
from batchwright.sources.remote import Remote
from batchwright.streaming import s3
from tests.streaming.support import KEY, SECRET, epoch, streamed


def is_ours(headers):
    return "User-Agent" not in headers


def signer_of(path, headers, secret):
    """Checks a signature as a store does, and gives its key and region."""
    scope, names, signature = re.findall(r"=([^,]+)", headers["Authorization"])
    key, *steps = scope.split("/")
    signed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    request = "\n".join(["GET", path, "", signed, names, headers["X-Amz-Content-SHA256"]])
    digest = hashlib.sha256(request.encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", headers["X-Amz-Date"], "/".join(steps), digest])
    derived = f"AWS4{secret}".encode()
    for step in (*steps, text):
        derived = hmac.digest(derived, step.encode(), "sha256")
    assert derived.hex() == signature
    return key, steps[1]


@pytest.mark.parametrize("named_in", ["DVC", "the environment"])
def test_a_sound_store_is_read_by_signed_requests_without_the_driver(
    named_in, origin, clone, proxy, monkeypatch
):
    config, secret, signer = "['remote \"store\"']\nurl = s3://bucket/data\n", SECRET, KEY
    if named_in == "DVC":
        config += f"endpointurl = {proxy.url}\nregion = eu-west-1\n"
        config += f"access_key_id = {(signer := 'own')}\nsecret_access_key = {(secret := 'too')}"
    else:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    (clone / ".dvc/config").write_text(config)
    (clone / ".dvc/config.local").unlink()
    monkeypatch.delattr(Remote, "read")
    ours = streamed("long", clone, stream="store")
    assert epoch(ours, workers=1) == epoch(bw.open_dataset("long", workspace=origin))
    for (path, _), headers in zip(proxy.served, proxy.headers, strict=True):
        assert signer_of(path, headers, secret) == (signer, "eu-west-1")


def test_credentials_are_asked_for_again_as_signatures_age(clone, proxy, monkeypatch):
    from botocore.credentials import Credentials
    from botocore.session import Session

    dataset = streamed("long", clone)
    monkeypatch.setattr(Session, "get_credentials", lambda _: Credentials("new", "secret", "token"))
    dataset[0]
    assert signer_of(proxy.served[-1][0], proxy.headers[-1], SECRET)[0] == KEY
    monkeypatch.setattr(s3, "_SIGNED_SECONDS", 1e-6)
    dataset[1]
    assert signer_of(proxy.served[-1][0], proxy.headers[-1], "secret")[0] == "new"
    assert proxy.headers[-1]["X-Amz-Security-Token"] == "token"


def test_a_store_that_takes_only_the_drivers_requests_is_soon_left_to_it(
    origin, clone, proxy, monkeypatch
):
    monkeypatch.setattr(s3, "_MOST_MISSES", 3)
    proxy.fault = lambda request: "refused" if is_ours(proxy.headers[-1]) else None
    assert epoch(streamed("long", clone)) == epoch(bw.open_dataset("long", workspace=origin))
    assert 3 <= len(proxy.injected) < 12 < len(proxy.served)
