"""Finds in dvc.lock which version of each artifact a workspace or a git revision has."""

import re
import subprocess
from collections import defaultdict
from typing import NamedTuple

from batchwright.errors import UsageError
from batchwright.workspace import Workspace
from batchwright.workspace.params import dataset_entries, parse_yaml

_ARTIFACT = re.compile(r"data/built/([^/]+)/([^/]+)")
_FOLDER_HASH = re.compile(r"[0-9a-f]{32}\.dir")


class LockedFolder(NamedTuple):
    md5: str
    """It names the remote's list of the folder's files, and ends in `.dir`."""
    nbytes: int


def locked_datasets(workspace: Workspace, rev: str | None) -> dict[str, dict[str, LockedFolder]]:
    """The artifacts of each dataset in params.yaml, by stage. One never built has none."""
    if rev is None:
        names = list(dataset_entries(workspace))
        path = workspace.root / "dvc.lock"
        text = path.read_bytes() if path.is_file() else b""
    else:
        params = parse_yaml(
            _decoded(file_at(workspace, rev, "params.yaml")), f"params.yaml at {rev}"
        )
        names = list(params.get("datasets") or ()) if isinstance(params, dict) else []
        text = file_at(workspace, rev, "dvc.lock")
    found: defaultdict[str, dict[str, LockedFolder]] = defaultdict(dict)
    try:
        for stage in (parse_yaml(_decoded(text), "dvc.lock") or {}).get("stages", {}).values():
            for output in stage.get("outs", ()):
                match, md5 = _ARTIFACT.fullmatch(output["path"]), str(output.get("md5"))
                if match and _FOLDER_HASH.fullmatch(md5):
                    found[match[1]][match[2]] = LockedFolder(md5, int(output.get("size", 0)))
    except (UsageError, AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(
            f"dvc.lock{f' at {rev}' if rev else ''} is damaged, or has a merge conflict. Restore "
            "it with git, or give another revision as `rev`."
        ) from None
    return {name: found[name] for name in names}


def _decoded(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")


def file_at(workspace: Workspace, rev: str, file: str) -> bytes:
    """A file as it was at a revision, or nothing if it was not there."""

    def git(*arguments: str) -> bytes:
        command = ["git", *arguments]
        try:
            return subprocess.run(command, cwd=workspace.root, capture_output=True).stdout
        except FileNotFoundError:
            raise UsageError("`rev` needs git, which is not installed. Install it.") from None

    # A clone knows the branches that it has not checked out only under their remote's name.
    for name in (rev, f"origin/{rev}"):
        if commit := git("rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}"):
            return git("cat-file", "blob", f"{commit.decode().strip()}:./{file}")
    raise UsageError(
        f"Git knows no revision {rev!r} in {workspace.root}. Give a commit, a branch or a tag, "
        "after `git fetch` if it is new."
    )
