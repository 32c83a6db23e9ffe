from typing import Any, Literal

from batchwright import terminal
from batchwright.cli.status import AsJson


def trace(
    name: str,
    /,
    *,
    step: int,
    epoch: int = 0,
    seed: int = 0,
    global_batch_size: int | None = None,
    split: str = "train",
    batching: Literal["plain", "grouped", "packed"] = "plain",
    pack_length: int | None = None,
    drop_last: bool = False,
    as_json: AsJson = False,
) -> None:
    """List the samples of one training step and their source files, to explain a loss spike.

    Give it the same options that you gave `create_loader`. It works out the order without decoding
    any data.

    Example: `batchwright trace songs --step 1200 --seed 7 --global-batch-size 64`

    Parameters
    ----------
    name
        The name of the dataset.
    step
        The optimiser step, counted from 0 at the start of `--epoch`. It may lie in a later epoch.
    epoch
        The epoch from whose start the steps are counted. The first epoch is 0.
    seed
        The loader's seed.
    global_batch_size
        The batch size, times the number of ranks, times the accumulation steps. By default, it is
        the setting `loader.batch_size`.
    split
        The split that the loader reads.
    batching
        How the loader makes its batches.
    pack_length
        The length of the loader's rows, if it packs them.
    drop_last
        Give this if the loader leaves out each epoch's short last batch.
    as_json
        Print the list as JSON.
    """
    import json

    from batchwright.arguments import whole_number
    from batchwright.loading.opening import open_dataset
    from batchwright.loading.order import Order
    from batchwright.store.table import read_table

    dataset = open_dataset(name, split)
    size = dataset.batch_size if global_batch_size is None else global_batch_size
    order = Order(
        dataset,
        whole_number("--global-batch-size", size),
        seed=whole_number("--seed", seed, least=0),
        batching=batching,
        pack_length=pack_length,
        drop_last=drop_last,
    )
    later, step = divmod(whole_number("--step", step, least=0), order.steps)
    epoch = whole_number("--epoch", epoch, least=0) + later
    [share] = order.shares(epoch, [step], slots_a_step=1)
    rows = [row for row, count in enumerate(share.row_sizes) for _ in range(count)]
    table = read_table(dataset.built.folder, ["id", "source"])
    samples = table.iloc[dataset.built.arrays["sample"][dataset.rows[share]]]
    items = [
        {"row": row, "item": dataset.ids[index], "sample": sample, "source": source}
        for row, index, sample, source in zip(
            rows or range(len(share)), share, samples["id"], samples["source"], strict=True
        )
    ]
    found = {
        "epoch": epoch,
        "step": step,
        "steps": order.steps,
        "fingerprint": dataset.fingerprint,
        **order.identity,
    }
    if as_json:
        terminal.show(json.dumps({**found, "batch": items}, indent=2))
    else:
        terminal.show(_as_text(name, found, items))


def _as_text(name: str, found: dict[str, Any], items: list[dict[str, Any]]) -> str:
    heading = (
        "{name}: epoch {epoch}, step {step} of {steps} (from 0)\n"
        "{sampling}, seed {seed}, global batch size {global_batch_size}, fingerprint {fingerprint}"
    ).format(name=name, **found)
    cells = [list(items[0]), *([str(value) for value in item.values()] for item in items)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join([heading, "", *lines])
