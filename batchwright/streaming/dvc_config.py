"""Reads DVC's configuration, and turns a remote's settings into those of its fsspec driver."""

import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path

import platformdirs
from configobj import ConfigObj, ConfigObjError

from batchwright.errors import UsageError, unknown
from batchwright.sources.remote import Remote
from batchwright.streaming.s3 import S3Access, S3Remote
from batchwright.workspace import expanded

_Section = Mapping[str, str]
_REMOTE = re.compile(r'\s*remote\s*"(.*)"\s*')
_PATHS = ("url", "credentialpath", "configpath")
_AZURE = (
    *("connection_string", "account_name", "account_key", "sas_token"),
    *("tenant_id", "client_id", "client_secret"),
)


def dvc_remote(root: Path, name: str | None) -> Remote:
    """The remote with this name, or else the default one, of the DVC repository at `root`."""
    sections = _sections(root)
    remotes = {m[1]: values for key, values in sections.items() if (m := _REMOTE.fullmatch(key))}
    if not (name := name or sections.get("core", {}).get("remote")):
        others = f', or name one, as in stream="{next(iter(remotes))}"' if remotes else ""
        raise UsageError(
            f"{root} has no default DVC remote. Add one with `dvc remote add -d NAME URL`{others}."
        )
    settings = _resolved(remotes, name.lower())
    scheme, marker, rest = settings["url"].partition("://")
    if _is_on(settings, "version_aware") or _is_on(settings, "worktree"):
        raise UsageError(
            f"The DVC remote {name} uses cloud versioning, which cannot be streamed. Run "
            "`dvc pull`, or push to a remote without version_aware."
        )
    if not marker or scheme == "file":
        return Remote(rest or scheme)
    if scheme not in _OPTIONS:
        raise UsageError(
            f"The DVC remote {name} is at {scheme}://, which cannot be streamed. Run `dvc pull`, "
            f"or push to a folder or to one of {', '.join(f'{one}://' for one in _OPTIONS)}."
        )
    url, options = f"{'az' if scheme == 'azure' else scheme}://{rest}", _OPTIONS[scheme](settings)
    if scheme == "s3" and "sse_customer_key" not in settings:
        return S3Remote(url, options, _s3_access(settings))
    return Remote(url, options)


def _sections(root: Path) -> dict[str, dict[str, str]]:
    """Each file overrides those before it, setting by setting."""
    system = os.environ.get("DVC_SYSTEM_CONFIG_DIR") or platformdirs.site_config_dir("dvc")
    user = os.environ.get("DVC_GLOBAL_CONFIG_DIR") or platformdirs.user_config_dir("dvc")
    files = [Path(folder, "config") for folder in (system, user, root / ".dvc")]
    merged: dict[str, dict[str, str]] = {}
    for file in filter(Path.is_file, [*files, root / ".dvc" / "config.local"]):
        try:
            parsed = ConfigObj(str(file), encoding="utf-8")
            sections = {section: parsed[section].dict() for section in parsed.sections}
        except (ConfigObjError, UnicodeDecodeError):
            sections = None  # Its message would quote the line, which may hold a secret.
        if sections is None:
            raise UsageError(f"{file} is not a valid DVC configuration. See `dvc config --list`.")
        for section, values in sections.items():
            for written, value in values.items():
                key, text = written.lower(), str(value)
                if key in _PATHS and "://" not in text:
                    text = os.path.normpath(file.parent / expanded(text))
                merged.setdefault(section.lower(), {})[key] = text
    return merged


def _resolved(remotes: Mapping[str, _Section], name: str) -> _Section:
    """A URL such as `remote://other/path` takes its start and its settings from another remote."""
    if name not in remotes:
        raise unknown("DVC remote", name, remotes)
    if not (url := remotes[name].get("url")):
        raise UsageError(f"The DVC remote {name} has no URL. Run `dvc remote modify {name} url`.")
    if not url.startswith("remote://"):
        return remotes[name]
    other, _, path = url.removeprefix("remote://").partition("/")
    base = _resolved({key: one for key, one in remotes.items() if key != name}, other.lower())
    return {**base, **remotes[name], "url": f"{base['url'].rstrip('/')}/{path}"}


def _is_on(settings: _Section, key: str) -> bool:
    return settings.get(key, "").lower() == "true"


def _renamed(settings: _Section, **names: str) -> dict[str, object]:
    return {ours: settings[theirs] for ours, theirs in names.items() if settings.get(theirs)}


def _s3(settings: _Section) -> dict[str, object]:
    # The driver takes these two only from the environment, where DVC puts them too.
    files = _renamed(
        settings, AWS_SHARED_CREDENTIALS_FILE="credentialpath", AWS_CONFIG_FILE="configpath"
    )
    for variable, path in files.items():
        os.environ.setdefault(variable, str(path))
    client = _renamed(settings, region_name="region", endpoint_url="endpointurl")
    places = {"AWS_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"}
    is_placed = bool(client or places & os.environ.keys())
    if (verify := _verify(settings)) is not None:
        client["verify"] = verify
    timeouts = ("read_timeout", "connect_timeout")
    options = {
        **_renamed(settings, key="access_key_id", secret="secret_access_key"),
        **_renamed(settings, token="session_token", profile="profile"),
        "anon": _is_on(settings, "allow_anonymous_login"),
        "use_ssl": settings.get("use_ssl", "").lower() != "false",
        "client_kwargs": client,
        "config_kwargs": {key: float(settings[key]) for key in timeouts if key in settings},
        "cache_regions": not is_placed,  # Finds the bucket's own region.
    }
    if key := settings.get("sse_customer_key"):
        options["s3_additional_kwargs"] = {
            "SSECustomerKey": base64.b64decode(key),
            "SSECustomerAlgorithm": settings.get("sse_customer_algorithm", "AES256"),
        }
    return options


def _s3_access(settings: _Section) -> S3Access:
    key, secret = settings.get("access_key_id"), settings.get("secret_access_key")
    return S3Access(
        endpoint=settings.get("endpointurl"),
        region=settings.get("region"),
        profile=settings.get("profile"),
        keys=(key, secret, settings.get("session_token")) if key and secret else None,
        anonymous=_is_on(settings, "allow_anonymous_login"),
        verify=_verify(settings),
    )


def _verify(settings: _Section) -> bool | str | None:
    """Whether to check the server's certificate, or the file of those to trust."""
    written = settings.get("ssl_verify", "")
    return {"true": True, "false": False, "": None}.get(written.lower(), written)


def _gs(settings: _Section) -> dict[str, object]:
    options = _renamed(
        settings, project="projectname", token="credentialpath", endpoint_url="endpointurl"
    )
    return {**options, "token": "anon"} if _is_on(settings, "allow_anonymous_login") else options


def _azure(settings: _Section) -> dict[str, object]:
    options = _renamed(settings, **{name: name for name in _AZURE})
    return {**options, "anon": _is_on(settings, "allow_anonymous_login")}


def _http(settings: _Section) -> dict[str, object]:
    user, password, headers = settings.get("user"), settings.get("password", ""), {}
    if settings.get("auth") == "basic":
        headers["Authorization"] = (
            "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        )
    elif settings.get("auth") == "custom":
        headers[settings.get("custom_auth_header", "Authorization")] = password
    return {"client_kwargs": {"headers": headers, "trust_env": True}}


_OPTIONS = {"s3": _s3, "gs": _gs, "azure": _azure, "http": _http, "https": _http}
