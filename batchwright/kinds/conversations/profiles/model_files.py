"""Reads a tokenizer or a processor from a file, a folder or the Hugging Face hub."""

from __future__ import annotations

import io
import os
import re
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
TOKENIZER_NEEDED = (
    "`tokenizer` is not set. Set it to the model's tokenizer.json, its folder, or its name on the "
    "Hugging Face hub."
)


def model_setting(settings: ConversationSettings) -> str:
    """The setting that names the files which the profile reads."""
    return "profile.model" if settings.profile.name == "processor" else "tokenizer"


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


def _processor_archive(name: str, resolve: Callable[[str], Path]) -> bytes:
    try:
        version = metadata.version("transformers")
    except metadata.PackageNotFoundError:
        raise UsageError(
            "The processor profile needs transformers. Run `pip install transformers`."
        ) from None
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
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import huggingface_hub as hub

    repository, revision = on_hub.groups()
    try:
        if len(files) == 1:
            return Path(hub.hf_hub_download(repository, files[0], revision=revision))
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=[*files]))
    except Exception as error:  # The client raises its own errors and those of its HTTP library.
        status = getattr(getattr(error, "response", None), "status_code", None)
        is_mistake = isinstance(error, ValueError) or status in (401, 403, 404)
        raise (UsageError if is_mistake else BatchwrightError)(
            f"{setting}: {name} is not a path here, and the Hugging Face hub did not give it "
            f"({type(error).__name__}). Check the name, the network and `hf auth login`, or "
            "download it and give its path."
        ) from None
