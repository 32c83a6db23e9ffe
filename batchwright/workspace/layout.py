"""Where things are in a workspace."""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from batchwright.atomic import write_atomically
from batchwright.errors import UsageError
from batchwright.sources.folders import RELEASED_STATES
from batchwright.sources.paths import expanded, given_path
from batchwright.workspace.locking import locked


@dataclass(frozen=True)
class Workspace:
    root: Path
    local_elsewhere: Path | None = None
    home: str = field(default_factory=lambda: str(expanded("~")), compare=False, repr=False)
    """What `~` means in its settings, also to a worker that runs as another user."""

    @classmethod
    def find(cls, start: str | os.PathLike[str] = ".") -> "Workspace":
        """The workspace that holds `start`."""
        origin = expanded(start).resolve()
        if origin.is_dir():
            for folder in (origin, *origin.parents):
                if (folder / "params.yaml").is_file() and (folder / "dvc.yaml").is_file():
                    return cls(folder)
        raise UsageError(
            f"{origin} is not in a workspace. Go to one, or make one with `batchwright init`. "
            "In Python, you can also name its folder with the argument `workspace`."
        )

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def built(self) -> Path:
        """Holds `<dataset>/<stage>/`, which DVC tracks."""
        return self.root / "data" / "built"

    @property
    def local(self) -> Path:
        """Caches, locks, logs and reports. Nothing here is tracked or affects a result."""
        return self.local_elsewhere or self.root / ".batchwright"

    @property
    def released_states(self) -> Path:
        return self.root / RELEASED_STATES

    @property
    def reports(self) -> Path:
        return self.local / "reports"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Queues behind any other run."""
        with locked(self.local_path("locks", "run"), "another run in this workspace"):
            yield

    @contextmanager
    def with_writable_caches(self) -> Iterator["Workspace"]:
        """Itself, or if it is read-only to us, itself with a temporary `local` folder."""
        places = [self.local, *self.local.glob("cache/*")]
        places += [self.local / name for name in ("cache", "scratch", "locks", "borrowed")]
        if all(os.access(p, os.W_OK) for p in [p for p in places if p.exists()] or [self.root]):
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="batchwright-") as folder:
            copy = Workspace(self.root, Path(folder))
            for name in ("files.sqlite", "scans.sqlite"):  # Without them, all is hashed anew.
                with suppress(OSError):
                    shutil.copyfile(self.local / "cache" / name, copy.local_path("cache", name))
            yield copy

    def leftovers(self, names: Collection[str]) -> list[Path]:
        """The artifacts of datasets other than `names`, which were renamed or removed."""
        folders = (manifest.parent for manifest in self.built.glob("*/manifest"))
        return sorted(folder for folder in folders if folder.name not in names)

    def local_path(self, *names: str) -> Path:
        """A path under `local` whose parent exists."""
        path = self.local.joinpath(*names)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def remember_scripts(self) -> None:
        """Lets `dvc repro` find this installation when its environment is not activated."""
        write_atomically(self.local / "scripts", os.fsencode(scripts_folder()))

    def resolve(self, setting: str) -> Path:
        """The place that a path or a URL in params.yaml means. It may lead into an archive."""
        return given_path(setting, self.root, self.home)


def scripts_folder() -> str:
    """Where this installation's commands are."""
    user = sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).absolute().parent), user]
    return next((f for f in folders if shutil.which("batchwright-stage", path=f)), folders[0])
