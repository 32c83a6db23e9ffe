"""A torch DataLoader that gives the same batches on any hardware, and resumes at any step."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DataLoader

from batchwright.arguments import whole_number
from batchwright.errors import UsageError
from batchwright.loading.ahead import ReadAhead, is_streamed
from batchwright.loading.batch import Collator
from batchwright.loading.dataset import ItemDataset
from batchwright.loading.keyed import key_of
from batchwright.loading.order import Order
from batchwright.loading.sampler import ShareSampler


class Loader(DataLoader[Any]):
    """A torch DataLoader that can save its place and resume from it. `create_loader` makes one."""

    # Accelerate's `prepare` returns such a loader as it is, rather than sharding it again.
    _is_accelerate_prepared = True

    _shares: ShareSampler
    _assumed_alone = False

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if not hasattr(self, "_shares"):  # A framework's copy, as for Lightning's `predict`.
            return super().__iter__()
        if self._assumed_alone and _process_group()[1] > 1:
            raise UsageError(
                "This loader was created before torch.distributed was initialised, so every rank "
                "would get the same batches. Create it later (in Lightning, in "
                "`train_dataloader`), or give it rank and world_size."
            )
        return _Counted(super().__iter__, self._shares)

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, counted from 0."""
        return self._shares.start()[0]

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch.

        If you have just loaded a state from within that epoch, the loader keeps that place instead.
        """
        self._shares.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Returns the place after the last batch that you were given, to save in a checkpoint.

        The state is plain JSON, and is the same on every rank.
        """
        return self._shares.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop continue from `state`, on any number of ranks and workers."""
        self._shares.restore(state)


class _Counted(Iterator[Any]):
    """Tells the sampler of each batch that is handed out."""

    def __init__(self, begin: Callable[[], Iterator[Any]], shares: ShareSampler) -> None:
        self._begin, self._shares = begin, shares
        self._batches, (self._epoch, self._done) = begin(), shares.start()
        self._begun = self._ended = False

    def __len__(self) -> int:
        return len(self._shares)

    def __next__(self) -> Any:
        if self._ended:
            raise StopIteration
        # Lightning calls `iter` first and `set_epoch` afterwards.
        if not self._begun and self._shares.start() != (self._epoch, self._done):
            self._batches, (self._epoch, self._done) = self._begin(), self._shares.start()
        self._begun = True
        try:
            batch = next(self._batches)
        except StopIteration:
            self._ended = True
            self._shares.reach(self._epoch + 1, 0)
            raise
        except Exception:
            self._done += 1  # Torch goes on to the next batch if the caller does.
            raise
        self._done += 1
        self._shares.reach(self._epoch, self._done)
        return batch


def create_loader(
    dataset: ItemDataset,
    batch_size: int | None = None,
    num_workers: int = 0,
    *,
    seed: int = 0,
    collate_fn: Callable[[Any], Any] | None = None,
    weights: Any = None,
    shuffle: bool | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    accumulation_steps: int = 1,
    batching: str = "plain",
    pack_length: int | None = None,
    drop_last: bool = False,
    **options: Any,
) -> Loader:
    """Makes a torch DataLoader whose batches can be reproduced and resumed.

    All ranks follow one order of the items, and each rank's loader gives its own part of it. That
    order, and the augmentations, depend on `seed` and on the global batch size, which is
    `batch_size * world_size * accumulation_steps`. They do not depend on the number of workers.

    Parameters
    ----------
    dataset
        A dataset from `open_dataset` or `mix`, or one of a kind's own Datasets.
    batch_size
        The number of rows in each batch of this rank. By default, it is the dataset's setting
        `loader.batch_size`.
    num_workers
        The number of processes that make batches. With 0, this process makes them.
    seed
        Another seed gives another order and other augmentations.
    collate_fn
        A function that makes a batch, in place of the dataset's own. It gets a list of items or,
        when packing, a list of rows of items.
    weights
        A number for each item. Items are then drawn in proportion to it, with replacement. By
        default, the dataset's own weights are used if it has any. False gives a plain shuffle.
    shuffle
        Whether to shuffle the items. By default, only the training split is shuffled.
    rank, world_size
        This process's rank, and the number of ranks. By default, they come from torch.distributed.
    accumulation_steps
        The number of batches that each rank takes for one optimiser step.
    batching
        "grouped" puts items of similar length into a batch, which saves padding. "packed" joins
        items into rows of `pack_length` tokens.
    drop_last
        Leaves out an epoch's last global batch if it is short.
    options
        Other keywords go to DataLoader. `pin_memory` is on by default if there is an accelerator.
    """
    if not isinstance(dataset, ItemDataset):
        raise UsageError(
            f"create_loader takes a dataset from open_dataset or mix, not a "
            f"{type(dataset).__name__}. To train on some of the items, give the others weight 0."
        )
    if options.keys() & {"sampler", "batch_sampler"} or not options.get("in_order", True):
        raise UsageError(
            "The loader decides the order, so it takes no sampler, batch_sampler or "
            "in_order=False. Use weights, shuffle and batching."
        )
    assumed_alone = world_size is None and _process_group()[1] == 1
    rank, world_size = _placed(rank, world_size)
    size = whole_number("batch_size", dataset.batch_size if batch_size is None else batch_size)
    order = Order(
        dataset,
        size * world_size * whole_number("accumulation_steps", accumulation_steps),
        seed=seed,
        weights=weights,
        shuffle=shuffle,
        batching=batching,
        pack_length=pack_length,
        drop_last=drop_last,
    )
    workers = whole_number("num_workers", num_workers, least=0)
    ahead = ReadAhead(dataset, max(workers, 1)) if is_streamed(dataset) else None
    shares = ShareSampler(order, size, rank, world_size, max(workers, 1) if ahead else 0)
    if "pin_memory" not in options:
        options["pin_memory"] = _can_pin()
    # Otherwise each loop draws from torch's global generator, and resuming would shift dropout.
    options.setdefault("generator", torch.Generator().manual_seed(key_of("workers", seed, rank)))
    loader = Loader(
        dataset,
        batch_sampler=shares,
        num_workers=workers,
        collate_fn=Collator(dataset, collate_fn, order.pack_length, ahead),  # type: ignore[arg-type]
        **options,
    )
    loader._shares, loader._assumed_alone = shares, assumed_alone
    # DataLoader blanks these when it has a batch sampler, but trainers read them.
    vars(loader).update(batch_size=size, sampler=shares.sampler, drop_last=order.drop_last)
    return loader


def _process_group() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _placed(rank: int | None, world_size: int | None) -> tuple[int, int]:
    own_rank, ranks = _process_group()
    world_size = whole_number("world_size", ranks if world_size is None else world_size)
    if rank is None:
        if world_size not in (1, ranks):
            raise UsageError(f"world_size is {world_size}, so give this process's rank too.")
        rank = own_rank if world_size > 1 else 0
    if whole_number("rank", rank, least=0) >= world_size:
        raise UsageError(f"rank must be below world_size, which is {world_size}, not {rank}.")
    return int(rank), world_size


def _can_pin() -> bool:
    # `torch.cuda.is_available` would start the driver, after which forked workers cannot use it.
    device = torch.accelerator.current_accelerator()
    return device is not None and device.type != "mps" and torch.accelerator.device_count() > 0
