"""Small sources of the kinds `text` and `fragile`, for tests of what all kinds share."""

from pathlib import Path

import batchwright as bw
from batchwright.store.table import finding_table
from batchwright.testing import build

TEXT = {"kind": "text", "source": "raw", "n_merges": 0}
FRAGILE = {**TEXT, "kind": "fragile"}


def write_texts(folder, files):
    """`files` maps names to text or bytes, or is a number of distinct files."""
    if isinstance(files, int):
        files = {f"{n:03}.txt": f"Text number {n}. " * (1 + n % 7) for n in range(files)}
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder)


def validated(root, files=None, **settings):
    """The sample table, by id, of a dataset `t` whose source is `raw`."""
    write_texts(root / "raw", files or {})
    build(root, "t", through="validate", **{**TEXT, **settings})
    return bw.sample_table("t", root).set_index("id")


def findings(root, code):
    """The message of each sample of `t` with this code."""
    table = finding_table("t", root)
    return dict(table[table["code"] == code][["id", "message"]].itertuples(index=False))


def decoded(root):
    """The samples that the fragile kind has decoded since this was last called."""
    log = root / "raw.log"
    names = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(names)
