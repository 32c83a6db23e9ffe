"""Reads a tokenizer or a processor from a file, a folder or the Hugging Face hub."""

from __future__ import annotations

import io
import os
import re
import time
import zipfile
from collections.abc import Callable
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from batchwright.errors import BatchwrightError, UsageError

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationSettings

_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/[\w.-]+)?)(?:@([\w./-]+))?")
# Neither code nor weights.
_PROCESSOR_FILES = (
    *("config.json", "*processor_config.json", "tokenizer*.json", "*_tokens*.json", "vocab.*"),
    *("merges.txt", "*.model", "chat_template.*"),
)
_DESCRIBING_FILES = (
    *("config.json", "*processor_config.json", "tokenizer_config.json", "chat_template.*"),
)
_PASSING_FAULTS = (429, 500, 502, 503, 504)
_PAUSES = (1, 2, 4)
TRANSFORMERS_NEEDED = "The processor profile needs transformers. Run `pip install transformers`."
TOKENIZER_NEEDED = (
    "`tokenizer` is not set. Set it to the model's folder or its name on the Hugging Face hub, or "
    "for Ovis2.5 to its tokenizer.json."
)


def model_setting(settings: ConversationSettings) -> str:
    """The setting that names the files which the profile reads."""
    return "tokenizer" if settings.profile.family.patched else "profile.model"


def model_content(settings: ConversationSettings, resolve: Callable[[str], Path]) -> bytes:
    if settings.profile.model is not None:
        return _processor_archive(settings.profile.model, resolve)
    if settings.tokenizer is None:
        raise UsageError(TOKENIZER_NEEDED)
    path = _local("tokenizer", settings.tokenizer, resolve, ("tokenizer.json",))
    file = path / "tokenizer.json" if path.is_dir() else path
    if not file.is_file():
        raise UsageError(
            f"tokenizer: {settings.tokenizer} has no tokenizer.json. Write one with "
            "AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER), and name that folder."
        )
    return file.read_bytes()


def describing_files(setting: str, name: str, resolve: Callable[[str], Path]) -> Path:
    """The file or folder that `name` is, or a folder of the hub model's configuration files."""
    return _local(setting, name, resolve, _DESCRIBING_FILES)


def _processor_archive(name: str, resolve: Callable[[str], Path]) -> bytes:
    try:
        version = metadata.version("transformers")
    except metadata.PackageNotFoundError:
        raise UsageError(TRANSFORMERS_NEEDED) from None
    folder = _local("profile.model", name, resolve, _PROCESSOR_FILES)
    if not folder.is_dir():
        raise UsageError(f"profile.model: {name} is a file. Name the model's folder.")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = f"transformers {version}".encode()  # An upgrade makes the data stale.
        for path in sorted(folder.iterdir()):
            if path.is_file() and any(fnmatch(path.name, wanted) for wanted in _PROCESSOR_FILES):
                archive.writestr(zipfile.ZipInfo(path.name), path.read_bytes())
    return content.getvalue()


def _local(setting: str, name: str, resolve: Callable[[str], Path], files: tuple[str, ...]) -> Path:
    if (path := resolve(name)).exists():
        return path
    on_hub = _HUB_NAME.fullmatch(name)
    if not on_hub or name.endswith(".json") or ("/" in name and path.parent.is_dir()):
        raise UsageError(f"{setting} names {path}, which does not exist. Correct it.")
    pauses = iter(_PAUSES)
    while True:
        try:
            return _downloaded(on_hub[1], on_hub[2], files)
        except Exception as error:  # The client raises its own errors and its HTTP library's.
            status = _status_of(error)
            if status not in _PASSING_FAULTS or (pause := next(pauses, None)) is None:
                raise _hub_fault(f"{setting}: {name}", error, status) from None
        time.sleep(pause)


def _downloaded(repository: str, revision: str | None, files: tuple[str, ...]) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import huggingface_hub as hub
    from huggingface_hub.utils import disable_progress_bars

    with disable_progress_bars():
        if len(files) == 1:
            return Path(hub.hf_hub_download(repository, files[0], revision=revision))
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=[*files]))


def _status_of(error: BaseException | None) -> int | None:
    """The client wraps a server's error in one that says the file is not in its cache."""
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return status
        error = error.__cause__
    return None


def _hub_fault(named: str, error: Exception, status: int | None) -> BatchwrightError:
    if status in _PASSING_FAULTS:
        return BatchwrightError(
            f"{named} could not be fetched: the Hugging Face hub answered {status} on each of "
            f"{len(_PAUSES) + 1} tries. Try again later, or download it and give its path."
        )
    is_mistake = isinstance(error, ValueError) or status in (401, 403, 404)
    return (UsageError if is_mistake else BatchwrightError)(
        f"{named} is not a path here, and the Hugging Face hub did not give it "
        f"({type(error).__name__}). Check the name, the network and `hf auth login`, or "
        "download it and give its path."
    )
