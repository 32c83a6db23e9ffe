"""The folder of shards while the encode stage fills it."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from batchwright import terminal
from batchwright.context import Context
from batchwright.errors import BatchwrightError
from batchwright.store.checksums import checksum_cache
from batchwright.store.existing_shards import ExistingShards
from batchwright.store.file_index import FileIndex
from batchwright.store.hashing import digest_of
from batchwright.store.shard_writer import WrittenShard

_WORTH_SAYING_BYTES = 10**6


class Destination(ExitStack):
    def __init__(self, context: Context, folder: Path) -> None:
        super().__init__()
        self.folder, self._context = folder, context
        self.recipe = digest_of(context.kind.name, context.view()["revisions"])
        self._sha256 = self.enter_context(FileIndex(context.workspace))
        self._md5 = self.enter_context(FileIndex(context.workspace, "md5"))
        self._checksums = self.enter_context(checksum_cache(context.workspace))
        self.existing = ExistingShards(folder, self.recipe, self._sha256.digest)

    def noted(self, written: WrittenShard) -> Path:
        """Spares the record, DVC and the loader stage their own readings of a new shard."""
        path = written.path
        self._sha256.note({str(path): path.stem})
        self._md5.note({str(path): written.md5})
        self._checksums.put_many({path.name.encode(): written.checksums})
        return path

    def check_space(self, nbytes: int) -> None:
        needed, free = terminal.size(nbytes), shutil.disk_usage(self.folder).free
        if nbytes > free and nbytes > free + self._context.early_parts.nbytes():
            raise BatchwrightError(
                f"The shards need {needed}, and {self.folder} has {terminal.size(free)} free. "
                "Make room, or move the workspace."
            )
        if nbytes >= _WORTH_SAYING_BYTES:
            self._context.say(
                f"writing about {needed} of shards; DVC's cache may take as much again"
            )
