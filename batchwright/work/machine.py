"""What this machine allows a build: its cores, and a place for sockets."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ONE_THREAD = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
"""For workers. There is one for each core, and results must not depend on thread counts."""
# A socket's path may have 103 bytes on macOS and 107 on Linux, and ours add about 35.
_LONGEST_SOCKET_FOLDER = 64


def available_cores(root: Path = Path("/")) -> int:
    """The cores that this process may use, or fewer if its container has a CPU quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _cpu_quotas(root))])


def _cpu_quotas(root: Path) -> Iterator[float]:
    """In cores, for our control group and each one above it, under either version of cgroups."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # With no quota, the file is absent or says "max".
                text = " ".join((root / mount / folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period


def socket_folder() -> str:
    """The temporary folder, or /tmp if the path of a socket in it would be too long."""
    folder = tempfile.gettempdir()
    return folder if len(os.fsencode(folder)) <= _LONGEST_SOCKET_FOLDER else "/tmp"
