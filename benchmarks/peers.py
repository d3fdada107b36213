"""Times large calls against the fastest of stock PyTorch, NumPy, OpenCV, ONNX Runtime and JAX.

It runs on one core and then on all. Each run is a process of its own, because JAX sizes its thread
pool by the cores that it may use. A peer that is not installed is left out.
"""

import importlib.util
import logging
import os
import statistics
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, float32, uint8

import torch_ext
from benchmarks import harness as h
from benchmarks import measure, options
from benchmarks.cases.inputs import label, make
from benchmarks.cases.shard import END, SHARD, SHARDS, START, VOCABULARY
from benchmarks.report import table

ROUNDS, FLOOR, MEAN_TARGET = 15, 0.95, 1.4
OPENCV, ONNX, JAX = "OpenCV", "ONNX Runtime", "JAX"
_MODULES = {OPENCV: "cv2", ONNX: "onnxruntime", JAX: "jax"}


@dataclass(frozen=True)
class Job:
    """Each function takes `inputs`. `arrays` and `opencv` take their library's module first."""

    name: str
    inputs: Sequence[Tensor]
    ours: Callable[..., Any]
    stock: Callable[..., Any]  # also exported, for ONNX Runtime
    arrays: Callable[..., Any]  # for NumPy and JAX
    opencv: Callable[..., Any] | None = None


def stack_job(count: int, shape: tuple[int, ...], dtype: torch.dtype, dim: int) -> Job:
    return Job(
        f"stack {count}x{label(shape, dtype)}, dim {dim}",
        [make(shape, dtype) for _ in range(count)],
        lambda *parts: torch_ext.stack(parts, dim),
        lambda *parts: torch.stack(parts, dim),
        lambda xp, *parts: xp.stack(parts, dim),
        (lambda cv, *parts: cv.merge(parts)) if dim == -1 else None,
    )


def transposing_job(count: int, side: int) -> Job:
    def opencv(cv: Any, *parts: Any) -> Any:
        whole = np.empty((count, side, side), np.float32)
        for part, destination in zip(parts, whole, strict=True):
            cv.transpose(part, destination)
        return whole

    return Job(
        f"stack {count}x({side},{side}) transposed",
        [make((side, side), float32) for _ in range(count)],
        lambda *parts: torch_ext.stack([part.T for part in parts]),
        lambda *parts: torch.stack([part.T for part in parts]),
        lambda xp, *parts: contiguous(xp, xp.stack([part.T for part in parts])),
        opencv,
    )


def split_job(shape: tuple[int, ...], dtype: torch.dtype) -> Job:
    return Job(
        f"unbind_copy {label(shape, dtype)}, dim -1",
        [make(shape, dtype)],
        lambda whole: torch_ext.unbind_copy(whole, -1),
        lambda whole: [plane.contiguous() for plane in whole.unbind(-1)],
        lambda xp, whole: [contiguous(xp, whole[..., i]) for i in range(shape[-1])],
        lambda cv, whole: cv.split(whole),
    )


def range_job(bits: int) -> Job:
    """The start is an input, or a compiler would fold the result into a constant."""
    count = 2**bits
    return Job(
        f"range 2^{bits} int32",
        [torch.tensor(5, dtype=torch.int32)],
        lambda start: torch_ext.range(start, 5 + count, dtype=torch.int32),
        lambda start: torch.arange(start.item(), 5 + count, dtype=torch.int32),
        lambda xp, start: (
            xp.arange(start, 5 + count, dtype="int32") if xp is np else start + xp.arange(count)
        ),
    )


def shard_job(bits: int) -> Job:
    def recipe(xp: Any, ids: Any) -> Any:
        return xp.where((ids >= START) & (ids < END), ids - START, -1)

    return Job(
        f"shard_index 2^{bits} int32 ids",
        [torch.randint(VOCABULARY, (2**bits,), dtype=torch.int32)],
        lambda ids: torch_ext.shard_index(ids, VOCABULARY, SHARDS, SHARD),
        partial(recipe, torch),
        recipe,
    )


def contiguous(xp: Any, array: Any) -> Any:
    return np.ascontiguousarray(array) if xp is np else array


def jobs() -> Iterator[Job]:
    yield stack_job(64, (3, 224, 224), uint8, 0)
    yield stack_job(64, (3, 224, 224), float32, 0)
    yield stack_job(2, (512, 512), float32, -1)
    yield stack_job(2, (2048, 4096), float32, -1)
    yield stack_job(3, (1080, 1920), uint8, -1)
    yield stack_job(4, (1080, 1920), uint8, -1)
    yield stack_job(64, (128, 128), float32, -1)
    yield from (transposing_job(8, side) for side in (250, 500, 512, 1000))
    yield split_job((1080, 1920, 3), uint8)
    yield split_job((2048, 4096, 2), float32)
    yield from map(range_job, (19, 24))
    yield from map(shard_job, (19, 24))


def onnx_call(job: Job, threads: int) -> h.Call:
    import onnxruntime

    class Module(torch.nn.Module):
        def forward(self, *inputs: Tensor) -> Any:
            return job.stock(*inputs)

    program: Any = torch.onnx.export(Module().eval(), tuple(job.inputs), verbose=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    # Threads that spin after a run would slow the next contender.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), settings)
    names = [each.name for each in session.get_inputs()]
    return partial(session.run, None, dict(zip(names, map(h.to_numpy, job.inputs), strict=True)))


def jax_call(job: Job) -> h.Call:
    import jax

    function = jax.jit(partial(job.arrays, jax.numpy))
    inputs = [jax.device_put(h.to_numpy(tensor)) for tensor in job.inputs]
    return lambda: jax.block_until_ready(function(*inputs))


def contest_of(job: Job, peers: Sequence[str], threads: int) -> h.Contest:
    arrays = [h.to_numpy(tensor) for tensor in job.inputs]
    calls: dict[str, h.Call] = {
        h.DIRECT: partial(job.ours, *job.inputs),
        h.EAGER: partial(job.stock, *job.inputs),
        h.NUMPY: partial(job.arrays, np, *arrays),
    }
    if OPENCV in peers and job.opencv:
        import cv2

        cv2.setNumThreads(threads)
        calls[OPENCV] = partial(job.opencv, cv2, *arrays)
    if ONNX in peers:
        calls[ONNX] = onnx_call(job, threads)
    if JAX in peers:
        calls[JAX] = jax_call(job)
    return h.Contest(calls)


def write_contest(peers: Sequence[str], slot_bytes: int) -> h.Contest:
    """Each contender writes into its own array. JAX writes in place only if that is donated."""
    value, index = make((slot_bytes // 4,), float32), torch.tensor([2])
    ours, stock, numpy_array = (torch.zeros(4, len(value)) for _ in range(3))
    target, source = numpy_array.numpy(), value.numpy()

    def write_ours() -> Tensor:
        torch_ext.array_write(ours, index, value)
        return ours

    def assign(array: Any, new: Any) -> Any:
        array[2] = new
        return array

    calls: dict[str, h.Call] = {
        h.DIRECT: write_ours,
        h.EAGER: partial(assign, stock, value),
        h.NUMPY: partial(assign, target, source),
    }
    if JAX in peers:
        import jax

        write = jax.jit(lambda array, i, new: array.at[i].set(new), donate_argnums=0)
        array, *others = jax.numpy.zeros(ours.shape), jax.numpy.array(2), jax.device_put(source)

        def donate() -> Any:
            nonlocal array
            array = write(array, *others).block_until_ready()
            return array

        calls[JAX] = donate
    return h.Contest(calls)


def cases(peers: Sequence[str], threads: int) -> Iterator[tuple[str, Callable[[], h.Contest]]]:
    for job in jobs():
        yield job.name, partial(contest_of, job, peers, threads)
    for mib in (1, 16):
        yield f"array_write {mib} MiB", partial(write_contest, peers, mib << 20)


def then_read(call: h.Call) -> None:
    """Also reads the result: non-temporal stores are faster, but leave the reader a cold cache."""
    result = call()
    for part in result if isinstance(result, (list, tuple)) else [result]:
        np.asarray(part).max()


def print_table(threads: int, selection: str) -> None:
    peers = [name for name, module in _MODULES.items() if importlib.util.find_spec(module)]
    columns, rows, leads = [h.EAGER, h.NUMPY, *peers], [], []
    for name, prepare in options.matching(cases(peers, threads), selection, lambda case: case[0]):
        contest = prepare()
        timings = h.compare(contest, ROUNDS)
        speedups = {peer: timings.speedup(peer) for peer in columns if peer in contest.calls}
        best = min(speedups, key=speedups.__getitem__)
        reading = {x: partial(then_read, contest.calls[x]) for x in (h.DIRECT, best)}
        with_read = measure.time_interleaved(reading, ROUNDS).speedup(best)
        leads.append(speedups[best])
        rows.append([name, *map(speedups.get, columns), speedups[best], with_read])
    print(f"### {threads} thread(s)\n")
    print(table(["Case", *(f"vs {x}" for x in columns), "vs the best", "and then read"], rows))
    print(
        f"\nAgainst the best peer: geometric mean {statistics.geometric_mean(leads):.2f}x (target "
        f"{MEAN_TARGET}x), {sum(lead < FLOOR for lead in leads)} of {len(leads)} under {FLOOR}x. "
        f"Not installed: {', '.join(_MODULES.keys() - peers) or 'none'}.\n"
    )


def add_arguments(parser: ArgumentParser) -> None:
    options.add_filter(parser)
    parser.add_argument("--here", action="store_true", help="only on this process's cores")


def run(args: Namespace) -> int:
    cores = os.sched_getaffinity(0)
    if args.here:
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        torch.set_num_threads(len(cores))
        print_table(len(cores), args.k)
        return 0
    command = [sys.executable, "-m", "benchmarks", "peers", "--here", "-k", args.k]
    for allowed in ({min(cores)}, cores):
        os.sched_setaffinity(0, allowed)
        if status := subprocess.call(command):
            return status
    return 0
