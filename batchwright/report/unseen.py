"""What `preview` shows of a sample that gives the model nothing."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from batchwright.display import SourceBlock
from batchwright.findings import Finding
from batchwright.report.source_blocks import or_remark, source_blocks
from batchwright.report.table_file import TableFile
from batchwright.report.workers import SECONDS_TO_DECODE, WorkerPool
from batchwright.store.table import FINDINGS, SAMPLES
from batchwright.workspace import Workspace


class UnseenSample(NamedTuple):
    id: str
    reason: str
    blocks: Sequence[SourceBlock]


def unseen_sample(workspace: Workspace, name: str, row: int, is_built: bool) -> UnseenSample:
    folder = workspace.built / name
    sample_id = TableFile(folder / "validate" / SAMPLES).take(np.array([row]), ["id"])[0][0].as_py()
    stored = pq.read_table(
        folder / "validate" / FINDINGS, filters=pc.field("row") == row
    ).to_pylist()
    findings = [Finding(one["code"], one["message"]) for one in stored]
    why = "it is accepted, but gives no item."
    if rejection := next((one for one in stored if one["severity"] == "reject"), None):
        why = f"it is rejected as {rejection['code']}. {rejection['message']}"
    elif not is_built:
        why = f"it is accepted, but {name} is not fully built. See `batchwright status {name}`."
    # It may have been rejected for crashing its decoder.
    with closing(WorkerPool(1, SECONDS_TO_DECODE)) as worker:
        (outcome,) = worker.run([partial(source_blocks, workspace, name, row, findings)])
    return UnseenSample(sample_id, f"The model never sees {sample_id}: {why}", or_remark(outcome))
