"""Stores the kind's arrays in shards. Only parts that no shard holds yet are computed."""

from pathlib import Path

from batchwright.context import Context
from batchwright.kinds.partitioned import does_many
from batchwright.store.documents import Summary
from batchwright.store.shard_writer import finish_shards
from batchwright.tasks.encoding import by_partitions, by_parts
from batchwright.tasks.encoding.destination import Destination


def run(context: Context, folder: Path) -> Summary:
    with Destination(context, folder) as to:
        if does_many(kind := context.kind, "parts"):
            shards = by_partitions.write_shards(context, kind.part_batches(context), to)
        else:
            shards = by_parts.write_shards(context, to)
    finish_shards(folder, shards)
    context.early_parts.end()
    return {}
