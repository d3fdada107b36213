"""The array operators against index_copy_, index_select, assignment and advanced indexing."""

from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import label, make

SLOTS, SLOT = 16, 5
ASSIGN = "array[i] = value"
SLOT_BYTES = {
    "32 B": 32,
    "4 KiB": 4 << 10,
    "64 KiB": 64 << 10,
    "1 MiB": 1 << 20,
    "64 MiB": 64 << 20,
}
CPU_SIZES, GPU_SIZES = ("32 B", "4 KiB", "64 KiB", "1 MiB"), ("4 KiB", "1 MiB", "64 MiB")


def operands(nbytes: int) -> tuple[Tensor, Tensor, Tensor]:
    width = nbytes // 4
    return make((SLOTS, width), torch.float32), torch.tensor([SLOT]), make((width,), torch.float32)


def write_case(size: str, device: str) -> h.Case:
    def prepare() -> h.Contest:
        array, index, value = operands(SLOT_BYTES[size])
        row, numpy_array, numpy_value = value[None], h.to_numpy(array), h.to_numpy(value)

        def assign() -> None:
            array[SLOT] = value

        def assign_numpy() -> None:
            numpy_array[SLOT] = numpy_value

        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.array_write(array, index, value),
            h.BOXED: lambda: torch.ops.ext.array_write(array, index, value),
            h.EAGER: lambda: array.index_copy_(0, index, row),
            h.ATEN: lambda: torch.ops.aten.index_copy_(array, 0, index, row),
            h.COMPILED: h.compile_lazily(lambda a, i, v: a.index_copy_(0, i, v), array, index, row),
            h.NUMPY: assign_numpy,
            h.LIMIT: h.warm_copy(value.nbytes),
            ASSIGN: assign,
        }
        return h.Contest(calls, reset=array.zero_, state=lambda: array)

    targets = [h.Target(h.DIRECT, h.EAGER, 1.5), h.Target(h.DIRECT, ASSIGN, 0.9)]
    targets += [h.Target(h.BOXED, h.EAGER, 2)] * (size == "32 B")
    return h.Case("array_write", f"write {size}", prepare, targets * (device == "cpu"), device)


def read_case(size: str, device: str) -> h.Case:
    def prepare() -> h.Contest:
        array, index, value = operands(SLOT_BYTES[size])
        # With slots of shape (1, n), array_read returns the same shape as index_select.
        rows, numpy_array = array[:, None], h.to_numpy(array)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.array_read(rows, index),
                h.BOXED: lambda: torch.ops.ext.array_read(rows, index),
                h.EAGER: lambda: array.index_select(0, index),
                h.ATEN: lambda: torch.ops.aten.index_select(array, 0, index),
                h.COMPILED: h.compile_lazily(lambda a, i: a.index_select(0, i), array, index),
                h.NUMPY: lambda: numpy_array[SLOT : SLOT + 1].copy(),
                h.LIMIT: h.warm_copy(value.nbytes),
            }
        )

    return h.Case("array_read", f"read {size}", prepare, device=device)


def rows_case(shape: tuple[int, int, int, int], device: str, *, writes: bool) -> h.Case:
    """One decode step on a cache [batch, heads, time, width]."""

    def prepare() -> h.Contest:
        cache = make(shape, torch.float32)
        batch, heads, time, width = cache.shape
        value = make((batch, heads, width), torch.float32)
        rows, index = torch.arange(batch), torch.randint(time, (batch,))
        arrays = [h.to_numpy(tensor) for tensor in (cache, rows, index, value)]
        limit = h.warm_copy(value.nbytes)

        def read(cache: Any, rows: Any, index: Any) -> Any:
            return cache[rows, :, index]

        def write(cache: Any, rows: Any, index: Any, value: Any) -> None:
            cache[rows, :, index] = value

        reads: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.array_read_rows(cache, index, 2),
            h.BOXED: lambda: torch.ops.ext.array_read_rows(cache, index, 2),
            h.EAGER: lambda: cache[rows, :, index],
            h.ATEN: lambda: torch.ops.aten.index.Tensor(cache, [rows, None, index]),
            h.COMPILED: h.compile_lazily(read, cache, rows, index),
            h.NUMPY: lambda: read(*arrays[:3]),
            h.LIMIT: limit,
        }
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.array_write_rows(cache, index, value, 2),
            h.BOXED: lambda: torch.ops.ext.array_write_rows(cache, index, value, 2),
            h.EAGER: lambda: write(cache, rows, index, value),
            h.ATEN: lambda: torch.ops.aten.index_put_(cache, [rows, None, index], value),
            h.COMPILED: h.compile_lazily(write, cache, rows, index, value),
            h.NUMPY: lambda: write(*arrays),
            h.LIMIT: limit,
        }
        return h.Contest(calls, cache.zero_, lambda: cache) if writes else h.Contest(reads)

    targets = [h.Target(h.DIRECT, h.EAGER, 3)] * (writes or device == "cuda")
    name = f"{'write' if writes else 'read'} {label(shape, torch.float32)}"
    return h.Case("array rows", name, prepare, targets, device)


def lookup_case(table: tuple[int, ...], ids: tuple[int, ...]) -> h.Case:
    """A gather by an index of several dims."""

    def prepare() -> h.Contest:
        array, index = make(table, torch.float32), torch.randint(table[0], ids)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.array_gather(array, index),
                h.BOXED: lambda: torch.ops.ext.array_gather(array, index),
                h.EAGER: lambda: array[index],
                "embedding": lambda: torch.embedding(array, index),
                h.LIMIT: h.warm_copy(array[index].nbytes),
            }
        )

    return h.Case("array_gather", f"{label(table, torch.float32)} by ids {ids}", prepare, [])


CACHES = [(32, 12, 1024, 64), (512, 32, 32, 128)]

CASES = [
    lookup_case((1000, 16), (4, 8)),
    lookup_case((50_000, 64), (32, 128)),
    *(case(size, "cpu") for case in (write_case, read_case) for size in CPU_SIZES),
    *(case(size, "cuda") for case in (write_case, read_case) for size in GPU_SIZES),
    *(
        rows_case(shape, device, writes=writes)
        for device in ("cpu", "cuda")
        for writes in (True, False)
        for shape in CACHES
    ),
]
