"""The URLs that a setting may hold, and the secrets that any URL may."""

import posixpath
import re

from batchwright.errors import UsageError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_PINNED = re.compile(r"hf://(?:[^/@]+/){0,2}[^/@]+@[0-9a-f]{40}(?=/|$)")
# A name without a password may be a token, except in Azure's `container@account`.
_WITH_SECRET = re.compile(r"[^/]+//[^/]*:.*@|https?://[^/]*@|.*\?.*=", re.IGNORECASE)
_SECRETS = re.compile(
    r"""(://)([^/\s"'@]{1,2000})(?=@)"""
    r"""|([?&][\w.-]{0,40}(?:sig|token|key|secret|credential|passw|auth|hmac)[\w.-]{0,40}=)"""
    r"""([^&\s"'\\]+)""",
    re.IGNORECASE,
)


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def masked(text: str) -> str:
    """With stars for the passwords, tokens and signatures of its URLs. It keeps its length."""
    return _SECRETS.sub(lambda m: (m[1] or m[3]) + "*" * len(m[2] or m[4]), text)


def check_url(url: str, setting: str) -> None:
    """Before it is written anywhere. A URL that may hold a secret is not repeated."""
    if _WITH_SECRET.match(url):
        raise UsageError(
            f"{setting} is a URL with a password, a token or a query, and params.yaml is tracked. "
            "Remove that part, and give the credentials in the environment."
        )
    split_url(url)


def split_url(url: str) -> tuple[str, str]:
    """The bucket or repository, and the name within it, which `..` cannot leave."""
    scheme, _, rest = url.partition("://")
    store = f"{scheme}://{rest.partition('/')[0]}"
    if scheme == "hf":
        if not (pinned := _PINNED.match(url)):
            raise UsageError(
                f"{url} could change at any time. Pin it to a whole commit of 40 digits, as in "
                "hf://datasets/OWNER/NAME@COMMIT/FOLDER."
            )
        store = pinned[0]
    elif scheme == "file":
        raise UsageError(f"{url} is on this machine. Give its path, without file://.")
    elif not rest.partition("/")[0]:
        raise UsageError(f"{url} names no bucket. Write it as {scheme}://BUCKET/FOLDER.")
    return store, posixpath.normpath(f"///{url[len(store) :]}")[1:]
