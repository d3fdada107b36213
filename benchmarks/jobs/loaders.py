"""Data loaders that use `collate` or `accelerate`, against ones that use stock PyTorch.

The samples are in memory, and the consumer reads each batch once. The time is the CPU time of the
loader's process and its workers, apart from the training job, which is in wall time.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten
from torch.utils.data import DataLoader, default_collate

import torch_ext
from benchmarks import harness as h
from benchmarks import measure
from benchmarks.jobs import batches as b
from benchmarks.jobs.row import Row
from benchmarks.timings import Timings

ROUNDS, DISTINCT_BATCHES = 5, 4

Targets = Mapping[int, float | None]  # by the number of workers


@dataclass(frozen=True)
class Job:
    name: str
    make_sample: Callable[[], Any]
    batch_size: int
    batches: int  # in an epoch, which is timed as a whole
    targets: Targets | None = None  # by default it runs with no worker and with one
    ours: Callable[[Any], Any] = torch_ext.collate  # `default_collate` runs under `accelerate`
    stock: Callable[[Any], Any] = default_collate


def by_rules(fields: Any) -> Callable[[Any], Any]:
    return partial(torch_ext.collate, fields=fields)


FLOAT_IMAGE = partial(b.image, torch.float32)
HWC_IMAGE = partial(b.image, layout="channels-last")

JOBS = (
    Job("64 (3,224,224) uint8 images", b.image, 64, 24, {0: None, 1: 3.5, 2: 3.5}),
    Job("64 such float32 images", FLOAT_IMAGE, 64, 12, {1: 4.5, 2: 4.5}),
    Job("64 uint8 images, under accelerate", b.image, 64, 24, {1: 3, 2: 3}, default_collate),
    Job("64 float32 images, under accelerate", FLOAT_IMAGE, 64, 12, {1: 4, 2: 4}, default_collate),
    Job("64 uint8 images, channels-last to contiguous", HWC_IMAGE, 64, 12),
    Job(
        *("64 uint8 images, kept channels-last", HWC_IMAGE, 64, 12),
        ours=partial(torch_ext.collate, memory_format=torch.channels_last),
        stock=b.channels_last_by_stock,
    ),
    Job(
        *("8 channels-last (8,3,112,112) clips, kept so", b.clip, 8, 12, {0: None}),
        ours=partial(torch_ext.collate, memory_format=torch.preserve_format),
    ),
    Job(
        *("8 detection images with a mask and boxes", b.detection, 8, 12, {1: 2}),
        *(by_rules(b.DETECTION), b.detection_by_hand),
    ),
    Job(
        *("32 spectrograms with a mask", b.spectrogram, 32, 12, {1: 2}),
        *(by_rules(b.SPECTROGRAM), b.spectrogram_by_hand),
    ),
    Job(
        *("64 padded texts, against transformers", b.text, 64, 20, {0: 6, 1: 6}),
        *(b.pad_text, b.pad_text_by_transformers),
    ),
    Job(
        *("64 padded texts, against NumPy", b.text, 64, 40, {0: 1.5, 1: 1.5}),
        *(b.pad_text, b.pad_text_by_numpy),
    ),
    Job(
        *("64 packed texts, against transformers", b.text_to_pack, 64, 20, {0: 6, 1: 6}),
        *(b.pack_text, b.pack_text_by_transformers),
    ),
    Job(
        *("64 packed texts, against NumPy", b.text_to_pack, 64, 40, {0: 1.5, 1: 1.5}),
        *(b.pack_text, b.pack_text_by_numpy),
    ),
    Job("256 dicts of 4 small NumPy arrays", b.transition, 256, 40, {0: 6, 1: 1.7}),
    Job("256 dicts of 8 Python numbers", b.table_row, 256, 40, {0: 2, 1: 1.2}),
    Job("4 dicts of three (512,) int64 tensors", b.tokens, 4, 200, {0: None}),
    Job("64 dicts of three (512,) int64 tensors", b.tokens, 64, 40, {0: 1.6, 1: 1.6}),
    Job(
        *(
            "64 dicts of ids and labels of 16 to 512, padded",
            b.ragged_tokens,
            64,
            40,
            {0: 4, 1: 1.3},
        ),
        *(partial(torch_ext.collate, pad=b.FILLS), b.pad_by_stock),
    ),
)


def contents(batch: Any) -> list[Any]:
    """A batch in the form that `check_equal` takes, with its structure, dtypes and strides."""
    leaves, structure = tree_flatten(batch)
    return [leaves, str(structure), [f"{leaf.dtype} {leaf.stride()}" for leaf in leaves]]


def read_once(batch: Any) -> None:
    """NumPy reads on one thread, so no idle thread of PyTorch's adds its spinning to the time."""
    if isinstance(batch, Tensor):
        batch.numpy().max(initial=0)
        return
    for field in batch.values() if isinstance(batch, dict) else batch:
        read_once(field)


def run_epoch(loader: DataLoader[Any]) -> None:
    for batch in loader:
        read_once(batch)


def cpu_seconds() -> float:
    """Of this process and its live children. Linux derives a process's clock from its id."""
    clocks = [(~(child.pid or 0) << 3) | 2 for child in multiprocessing.active_children()]
    return time.process_time() + sum(map(time.clock_gettime, clocks))


def start_loader(data: Any, size: int, workers: int, collate: Any, *, is_ours: bool) -> Any:
    loader = DataLoader(
        data, size, collate_fn=collate, num_workers=workers, persistent_workers=workers > 0
    )
    with torch_ext.accelerate(is_ours and collate is default_collate):
        iter(loader)  # starts the workers
    return loader


def compare_loaders(job: Job, data: Any, workers: int) -> Timings:
    """The CPU seconds per batch. The workers end when this function returns."""
    ours = start_loader(data, job.batch_size, workers, job.ours, is_ours=True)
    stock = start_loader(data, job.batch_size, workers, job.stock, is_ours=False)
    for _, our_batch, stock_batch in zip(range(DISTINCT_BATCHES), ours, stock, strict=False):
        batches = {h.DIRECT: our_batch, h.EAGER: stock_batch}
        h.check_equal(h.Contest({name: partial(contents, x) for name, x in batches.items()}))
    del our_batch, stock_batch, batches

    def make_timer(epoch: h.Call) -> measure.Timer:
        def timer() -> float:
            start = cpu_seconds()
            epoch()
            return (cpu_seconds() - start) / job.batches

        epoch()
        return timer

    epochs = {h.DIRECT: partial(run_epoch, ours), h.EAGER: partial(run_epoch, stock)}
    return measure.time_interleaved(epochs, ROUNDS, make_timer)


def train_epoch(data: Any, collate: Any) -> list[Tensor]:
    """Trains a small network on images that it first shrinks. It starts a worker each time."""
    torch.manual_seed(0)
    layers = (nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU())
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 6 * 6, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for images, labels in DataLoader(data, 64, shuffle=True, num_workers=1, collate_fn=collate):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[..., ::8, ::8] / 255), labels).backward()
        optimizer.step()
    return [x.detach() for x in model.parameters()]


def training_row() -> Row:
    data = [b.image() for _ in range(DISTINCT_BATCHES * 64)] * 40
    epochs = {
        h.DIRECT: partial(train_epoch, data, torch_ext.collate),
        h.EAGER: partial(train_epoch, data, default_collate),
    }
    h.check_equal(h.Contest(dict(epochs)))
    timings = measure.time_interleaved(epochs, ROUNDS, lambda x: partial(measure.mean_seconds, x))
    return Row(f"Epoch of a small network on {len(data):,} images, 1 worker, wall time", timings)


def rows() -> Iterator[Row]:
    most_threads = torch.get_num_threads()
    for job in JOBS:
        torch.manual_seed(0)
        data: Any = [job.make_sample() for _ in range(DISTINCT_BATCHES * job.batch_size)]
        data *= job.batches // DISTINCT_BATCHES
        for workers, target in (job.targets or {0: None, 1: None}).items():
            # A worker always has one thread. Without a worker, the loader's own threads collate.
            for threads in [1] if workers else sorted({1, most_threads}):
                torch.set_num_threads(threads)
                setting = f"workers: {workers}" if workers else f"no worker, threads: {threads}"
                yield Row(f"{job.name}; {setting}", compare_loaders(job, data, workers), target)
    torch.set_num_threads(1)  # which leaves a core for the worker
    yield training_row()
    torch.set_num_threads(most_threads)
