"""An artifact is a folder that counts only once its record has been renamed into place."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from batchwright.errors import BatchwrightError
from batchwright.store.hashing import sha256_file, write_json

FORMAT = 1
RECORD = "record.json"
_UPSTREAM = {
    "manifest": (),
    "validate": ("manifest/samples.parquet",),
    "gate": ("validate/record.json",),
    "bpe": ("gate/record.json",),
    "encode": ("bpe/record.json",),
    "index": ("encode/record.json",),
    "weights": ("index/record.json",),
    "loader": ("weights/record.json",),
}


def inputs_of(stage: str) -> tuple[str, ...]:
    """The files that a stage's record vouches for. A test holds dvc.yaml to the same list."""
    settings = () if stage in ("manifest", "gate") else (f"manifest/settings/{stage}.json",)
    return (*_UPSTREAM[stage], *settings)


@dataclass(frozen=True)
class Record:
    folder: Path
    fingerprint: str
    """The SHA-256 of the record itself, and so of all that it holds and was made from."""
    files: Mapping[str, Mapping[str, str | int]]
    inputs: Mapping[str, str]

    def damage(self, hash_file: Callable[[Path], str] | None = None) -> Iterator[tuple[Path, str]]:
        """Files that differ from the record, and how. Without `hash_file`, sizes alone decide."""
        for name, expected in self.files.items():
            path = self.folder / name
            if not path.is_file():
                yield path, "is missing"
            elif (size := path.stat().st_size) != expected["bytes"]:
                yield path, f"has {size:,} bytes instead of {expected['bytes']:,}"
            elif hash_file and hash_file(path) != expected["sha256"]:
                yield path, "does not match its hash"


def read_record(folder: Path) -> Record | None:
    """None if the artifact was never finished, or its record is damaged."""
    try:
        content = (folder / RECORD).read_bytes()
        record = json.loads(content)
        if record["format"] > FORMAT:
            raise BatchwrightError(
                f"{folder} has format {record['format']}, and this Batchwright reads up to "
                f"{FORMAT}. Upgrade Batchwright."
            )
        fingerprint = hashlib.sha256(content).hexdigest()
        return Record(folder, fingerprint, record["files"], record["inputs"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def write_record(
    folder: Path, inputs: Mapping[str, str], hash_file: Callable[[Path], str] = sha256_file
) -> None:
    files = {
        path.relative_to(folder).as_posix(): {
            "sha256": hash_file(path),
            "bytes": path.stat().st_size,
        }
        for path in folder.rglob("*")
        if path.is_file() and path != folder / RECORD
    }
    write_json(folder / RECORD, {"format": FORMAT, "files": files, "inputs": inputs})


def input_digests(stage: str, records: Mapping[str, Record | None]) -> dict[str, str]:
    """What a stage built now would record as its inputs, given the records before it."""
    digests = {}
    for path in inputs_of(stage):
        upstream, _, name = path.partition("/")
        if record := records.get(upstream):
            known = record.fingerprint if name == RECORD else record.files[name]["sha256"]
            digests[path] = str(known)
    return digests
