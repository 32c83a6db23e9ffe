"""What happens around every stage: its lock, the check of its inputs, and its record."""

import math
import shutil
from importlib import import_module
from pathlib import Path

from batchwright.atomic import write_atomically
from batchwright.context import Context
from batchwright.errors import BatchwrightError, disk_full
from batchwright.stages import STAGE_TABLE, STAGES, stages_through
from batchwright.store.array_files import read_header
from batchwright.store.artifact import RECORD, input_digests, is_current, read_record, write_record
from batchwright.store.file_index import FileIndex
from batchwright.store.hashing import digest_of, json_bytes, write_json
from batchwright.store.history import remember_build
from batchwright.workspace import BUILT_MARK
from batchwright.workspace.locking import locked


def run_stage(context: Context, stage: str) -> None:
    folder, workspace = context.folder / stage, context.workspace
    write_atomically(workspace.built / BUILT_MARK, b"")
    work = import_module(f"batchwright.tasks.stages.{stage}").run
    # DVC's own lock dies with DVC, while a stage that it started may live on.
    lock = workspace.local_path("locks", digest_of(str(context.folder)))
    with locked(lock, f"another stage of {context.name}"):
        if stage == "manifest":
            if context.folder == workspace.built / context.name:
                remember_build(workspace, context.name)
            work(context.at(stage), folder)
            return
        context = context.at(stage)
        inputs = _checked_inputs(context, stage)
        _require_earlier_stages(context, stage)
        (folder / RECORD).unlink(missing_ok=True)
        if not STAGE_TABLE[stage].persists:
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)

        summary = {"metrics": {}, **work(context, folder)}
        _require_whole_arrays(folder)
        summary["warnings"] = list(dict.fromkeys(context.warnings))
        write_json(folder / "summary.json", summary)
        if STAGE_TABLE[stage].has_metrics:
            write_json(context.folder / "metrics" / f"{stage}.json", summary["metrics"])
        # DVC hashes the inputs afterwards, and would take an edited one for the one we read.
        if _checked_inputs(context, stage) != inputs:
            raise _out_of_step(context)
        with FileIndex(workspace) as files:
            write_record(folder, inputs, files.digest)


def run_stale_stages(context: Context, through: str) -> None:
    """Builds without DVC, which records nothing of it."""
    for stage in stages_through(through):
        with FileIndex(context.workspace) as files:
            is_stale = stage == "manifest" or not is_current(context.folder, stage, files.digest)
        if is_stale:
            run_stage(context, stage)


def _require_earlier_stages(context: Context, stage: str) -> None:
    """DVC trusts sizes and times, so it may start a stage on a damaged artifact."""
    with FileIndex(context.workspace) as files:
        for earlier in stages_through(stage)[:-1]:
            if not is_current(context.folder, earlier, files.digest):
                raise BatchwrightError(
                    f"Its {earlier} stage is damaged or out of date. `batchwright run "
                    f"{context.name}` repairs it."
                )


def _require_whole_arrays(folder: Path) -> None:
    """`np.save` reports no error if only its last buffer finds the disk full."""
    for path in folder.rglob("*.npy"):
        with path.open("rb") as file:
            shape, _, dtype = read_header(file)
            size = file.tell() + math.prod(shape) * dtype.itemsize
        if not dtype.hasobject and path.stat().st_size < size:
            raise disk_full(path)


def _checked_inputs(context: Context, stage: str) -> dict[str, str]:
    earlier = STAGES[: STAGES.index(stage)]
    inputs = input_digests(stage, {name: read_record(context.folder / name) for name in earlier})
    # The gate has no settings, and must not pass a verdict that was reached under earlier ones.
    ruled = stage if STAGE_TABLE[stage].has_settings else earlier[-1]
    stored = context.folder / STAGE_TABLE[ruled].settings_file
    is_complete = len(inputs) == len(STAGE_TABLE[stage].inputs)
    if not is_complete or stored.read_bytes() != json_bytes(context.at(ruled).view()):
        raise _out_of_step(context)
    return inputs


def _out_of_step(context: Context) -> BatchwrightError:
    return BatchwrightError(
        "Its settings or its earlier stages changed during the run. Run it again: "
        f"`batchwright run {context.name}`."
    )
