"""Data loaders that use `collate`, against ones that use stock PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_flatten
from torch.utils.data import DataLoader, default_collate

import torch_ext
from benchmarks import harness as h
from benchmarks import measure
from benchmarks.cases.inputs import make
from benchmarks.jobs.row import Row
from benchmarks.timings import Timings

ROUNDS, DISTINCT_BATCHES = 9, 4

FILLS = {"ids": 0, "labels": -100}


@dataclass(frozen=True)
class Job:
    name: str
    make_sample: Callable[[], Any]
    batch_size: int
    batches: int  # in an epoch, which is timed as a whole
    targets: tuple[float | None, float | None] = (None, None)  # with no worker, and with one
    ours: Callable[[Any], Any] = torch_ext.collate
    stock: Callable[[Any], Any] = default_collate


def transition() -> dict[str, Any]:
    """One sample of a replay buffer in reinforcement learning."""
    sizes = {"observation": 17, "action": 6, "reward": 1, "next_observation": 17}
    return {key: make((size,), torch.float32).numpy().copy() for key, size in sizes.items()}


def table_row() -> dict[str, Any]:
    integers, floats = torch.randint(1000, (4,)).tolist(), torch.rand(4).tolist()
    return dict(zip("abcdefgh", integers + floats, strict=True))


def tokens() -> dict[str, Any]:
    return {key: make((512,), torch.int64) for key in ("ids", "mask", "labels")}


def ragged_tokens() -> dict[str, Any]:
    length = int(torch.randint(16, 513, ()))
    return {key: make((length,), torch.int64) for key in FILLS}


def image(layout: str = "") -> tuple[Any, int]:
    return make((3, 224, 224), torch.uint8, layout), 1


def pad_by_stock(batch: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        key: pad_sequence([sample[key] for sample in batch], batch_first=True, padding_value=fill)
        for key, fill in FILLS.items()
    }


def channels_last_by_stock(batch: list[tuple[Any, int]]) -> list[Any]:
    """Stacks the images as HWC, which is quicker than converting the batch."""
    images, labels = default_collate([(x.permute(1, 2, 0), label) for x, label in batch])
    return [images.permute(0, 3, 1, 2), labels]


JOBS = (
    Job("256 dicts of 4 small NumPy arrays", transition, 256, 40, (6, 1.7)),
    Job("256 dicts of 8 Python numbers", table_row, 256, 40, (2, 1.2)),
    Job("64 dicts of three (512,) int64 tensors", tokens, 64, 40, (1.6, 1.5)),
    Job(
        "64 dicts of ids and labels of 16 to 512, padded",
        *(ragged_tokens, 64, 40, (4, 1.3)),
        ours=partial(torch_ext.collate, pad=FILLS),
        stock=pad_by_stock,
    ),
    Job("64 (3,224,224) uint8 images", image, 64, 12),
    Job("64 such images, channels-last to contiguous", partial(image, "channels-last"), 64, 12),
    Job(
        "64 such images, kept channels-last",
        *(partial(image, "channels-last"), 64, 12),
        ours=partial(torch_ext.collate, memory_format=torch.channels_last),
        stock=channels_last_by_stock,
    ),
)


def contents(batch: Any) -> list[Any]:
    """A batch in the form that `check_equal` takes, with its structure, dtypes and strides."""
    leaves, structure = tree_flatten(batch)
    return [leaves, str(structure), [f"{leaf.dtype} {leaf.stride()}" for leaf in leaves]]


def run_epoch(loader: DataLoader[Any]) -> None:
    for _ in loader:
        pass


def compare_loaders(job: Job, data: Any, workers: int) -> Timings:
    """The seconds per batch. The workers end when this function returns."""
    options: Any = {"num_workers": workers, "persistent_workers": workers > 0}
    ours, stock = (
        DataLoader(data, job.batch_size, collate_fn=each, **options)
        for each in (job.ours, job.stock)
    )
    for our_batch, stock_batch in zip(ours, stock, strict=True):
        batches = {h.DIRECT: our_batch, h.EAGER: stock_batch}
        h.check_equal(h.Contest({name: partial(contents, x) for name, x in batches.items()}))

    def timer(epoch: h.Call) -> measure.Timer:
        return lambda: measure.mean_seconds(epoch) / job.batches

    return measure.time_interleaved(
        {h.DIRECT: partial(run_epoch, ours), h.EAGER: partial(run_epoch, stock)}, ROUNDS, timer
    )


def rows() -> Iterator[Row]:
    for job in JOBS:
        torch.manual_seed(0)
        data: Any = [job.make_sample() for _ in range(DISTINCT_BATCHES * job.batch_size)]
        data *= job.batches // DISTINCT_BATCHES
        for workers, target in enumerate(job.targets):
            name = f"DataLoader, {job.name}, {'one worker' if workers else 'no worker'}"
            yield Row(name, compare_loaders(job, data, workers), target)
