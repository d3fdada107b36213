"""array_gather and array_scatter against index_select, index_copy_ and advanced indexing."""

import math
import random
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import label, make

INDEXED = "array[index]"
NOT_SLOWER = h.Target(h.DIRECT, h.EAGER, 0.95)

PAGED_CACHE, ROW_CACHE = (65536, 8, 128), (8, 8, 1024, 128)

# A run is the contiguous bytes that one index selects. The random cases cover runs of 4 B to 1 MiB,
# with one case on the first dim and one on a later dim for each power of two.
SEED, RUN_BITS = 14, range(2, 21)
OUTPUT_BITS, MOST_ARRAY_BYTES = (12, 25), 128 << 20


def gather_case(
    group: str,
    shape: tuple[int, ...],
    dim: int,
    places: int,
    dtype: torch.dtype = torch.float32,
    layout: str = "",
    device: str = "cpu",
) -> h.Case:
    def prepare() -> h.Contest:
        array = make(shape, dtype, layout)
        index = torch.randint(array.shape[dim], (places,))
        numpy_array, numpy_index = h.to_numpy(array), h.to_numpy(index)
        subscript: Any = (*[slice(None)] * dim, index)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.array_gather(array, index, dim),
                h.BOXED: lambda: torch.ops.ext.array_gather(array, index, dim),
                h.EAGER: lambda: array.index_select(dim, index),
                h.ATEN: lambda: torch.ops.aten.index_select(array, dim, index),
                h.COMPILED: h.compile_lazily(torch.index_select, array, dim, index),
                h.NUMPY: lambda: numpy_array.take(numpy_index, dim),
                h.LIMIT: h.warm_copy(array.nbytes // array.shape[dim] * places),
                INDEXED: lambda: array[subscript],
            }
        )

    nbytes = math.prod(shape) // shape[dim] * places * dtype.itemsize
    targets = [NOT_SLOWER] if device == "cpu" else h.near_the_copy(nbytes)
    name = f"{places} of {label(shape, dtype, layout)} on dim {dim}"
    return h.Case(group, name, prepare, targets, device)


def drawn_case(rng: random.Random, run_bits: int, *, on_first_dim: bool) -> h.Case:
    """Every size is log-uniform, and half of the runs are not a power of two."""
    dtype = rng.choice([torch.float32, torch.float32, torch.bfloat16, torch.int64, torch.uint8])
    run = 2 ** (run_bits - (rng.random() if run_bits > 2 and rng.random() < 0.5 else 0))
    dtype = dtype if dtype.itemsize <= run else torch.float32
    elements = round(run / dtype.itemsize)
    runs = max(2 ** rng.uniform(max(OUTPUT_BITS[0], run_bits + 2), OUTPUT_BITS[1]) / run, 4)
    planes = 1 if on_first_dim else max(round(runs ** rng.uniform(0.1, 0.9)), 2)
    places = max(round(runs / planes), 1)
    slots = max(round(min(places * 2 ** rng.uniform(-2, 5), MOST_ARRAY_BYTES / planes / run)), 2)
    shape = (*[planes] * (planes > 1), slots, *[elements] * (elements > 1))
    return gather_case("array_gather, drawn", shape, int(planes > 1), places, dtype)


def drawn_cases(seed: int) -> list[h.Case]:
    rng = random.Random(seed)
    return [drawn_case(rng, bits, on_first_dim=x) for bits in RUN_BITS for x in (True, False)]


def gather_rows_case(shape: tuple[int, ...], places: int, device: str) -> h.Case:
    def prepare() -> h.Contest:
        array = make(shape, torch.float32)
        index = torch.randint(array.shape[1], (len(array), places))
        rows = torch.arange(len(array))[:, None]
        spread = index.view(*index.shape, *[1] * (len(shape) - 2)).expand(-1, -1, *array.shape[2:])
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.array_gather(array, index, 1),
                h.BOXED: lambda: torch.ops.ext.array_gather(array, index, 1),
                h.EAGER: lambda: array.gather(1, spread),
                h.ATEN: lambda: torch.ops.aten.gather(array, 1, spread),
                h.COMPILED: h.compile_lazily(torch.gather, array, 1, spread),
                h.LIMIT: h.warm_copy(spread.numel() * array.element_size()),
                INDEXED: lambda: array[rows, index],
            }
        )

    name = f"{places} a row of {label(shape, torch.float32)}"
    return h.Case("array_gather, rows", name, prepare, device=device)


def backward_case(
    shape: tuple[int, ...],
    places: int,
    dtype: torch.dtype = torch.float32,
    device: str = "cpu",
    *,
    is_hot: bool = False,
) -> h.Case:
    """With `is_hot`, every other index selects one slot, as a padding token does."""

    def prepare() -> h.Contest:
        # Sums of a few zeros and ones are exact in any order and dtype, so the contenders agree.
        array, grad = make(shape, dtype), make((places, *shape[1:]), dtype) % 2
        index = torch.randint(len(array), (len(grad),))
        if is_hot:
            index[::2] = 0
        array.requires_grad_()

        def both_ways(gather: Any, *args: Any) -> h.Call:
            return lambda: torch.autograd.grad(gather(array, *args), array, grad)

        return h.Contest(
            {
                h.DIRECT: both_ways(torch_ext.array_gather, index),
                h.BOXED: both_ways(torch.ops.ext.array_gather, index),
                h.EAGER: both_ways(torch.index_select, 0, index),
                h.ATEN: both_ways(torch.ops.aten.index_select, 0, index),
            }
        )

    name = f"{places} of {label(shape, dtype)}" + ", half of them one id" * is_hot
    return h.Case("array_gather and backward", name, prepare, device=device)


def paged_case(
    shape: tuple[int, ...], tokens: int, dtype: torch.dtype, device: str, target: float = 0
) -> h.Case:
    """Every eighth token is padding, which we drop and the peers write to a spare slot.

    The peers' index is redirected to that slot beforehand, outside the timing.
    """

    def prepare() -> h.Contest:
        with_spare = make((shape[0] + 1, *shape[1:]), dtype)
        cache, values = with_spare[:-1], make((tokens, *shape[1:]), dtype)
        slots = torch.randperm(len(with_spare))[: len(values)] - 1
        slots[7::8] = -1
        mapped = torch.where(slots < 0, len(cache), slots)

        def assign(array: Any, index: Any, values: Any) -> None:
            array[index] = values

        arrays = [h.to_numpy(x) for x in (with_spare, mapped, values)]
        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.array_scatter(cache, slots, values, out_of_range="drop"),
            h.BOXED: lambda: torch.ops.ext.array_scatter(cache, slots, values, out_of_range="drop"),
            h.EAGER: lambda: with_spare.index_copy_(0, mapped, values),
            h.ATEN: lambda: torch.ops.aten.index_copy_(with_spare, 0, mapped, values),
            h.COMPILED: h.compile_lazily(assign, with_spare, mapped, values),
            h.NUMPY: lambda: assign(*arrays),
            h.LIMIT: h.warm_copy(values.nbytes),
            INDEXED: lambda: assign(with_spare, mapped, values),
        }
        return h.Contest(calls, cache.zero_, lambda: cache)

    nbytes = tokens * math.prod(shape[1:]) * dtype.itemsize
    on_cpu = [h.Target(h.DIRECT, h.EAGER, target)] if target else [NOT_SLOWER]
    targets = on_cpu if device == "cpu" else h.near_the_copy(nbytes)
    name = f"{tokens} into {label(shape, dtype)}"
    return h.Case("array_scatter, paged", name, prepare, targets, device)


def scatter_rows_case(tokens: int, dtype: torch.dtype, device: str) -> h.Case:
    """Each row of a cache [batch, heads, time, width] gets its next tokens."""

    def prepare() -> h.Contest:
        cache = make(ROW_CACHE, dtype)
        batch, heads, time, width = cache.shape
        values = make((batch, heads, tokens, width), dtype)
        count = values.shape[2]
        index = torch.randint(time - count + 1, (batch, 1)) + torch.arange(count)
        rows, by_token = torch.arange(batch)[:, None], values.transpose(1, 2)
        spread = index[:, None, :, None].expand(values.shape)

        def assign(cache: Tensor, rows: Tensor, index: Tensor, by_token: Tensor) -> None:
            cache[rows, :, index] = by_token

        calls: dict[str, h.Call] = {
            h.DIRECT: lambda: torch_ext.array_scatter(cache, index, values, 2),
            h.BOXED: lambda: torch.ops.ext.array_scatter(cache, index, values, 2),
            h.EAGER: lambda: assign(cache, rows, index, by_token),
            h.ATEN: lambda: torch.ops.aten.index_put_(cache, [rows, None, index], by_token),
            h.COMPILED: h.compile_lazily(assign, cache, rows, index, by_token),
            h.LIMIT: h.warm_copy(values.nbytes),
            "scatter_": lambda: cache.scatter_(2, spread, values),
        }
        return h.Contest(calls, cache.zero_, lambda: cache)

    targets = [h.Target(h.DIRECT, h.EAGER, 4)] * (device == "cpu")
    name = f"{tokens} a row into {label(ROW_CACHE, dtype)}"
    return h.Case("array_scatter, rows", name, prepare, targets, device)


HALF_AND_SINGLE = (torch.bfloat16, torch.float32)

CASES = [
    *drawn_cases(SEED),
    gather_case("array_gather", (50257, 768), 0, 8),
    gather_case("array_gather", (50257, 768), 0, 4096),
    gather_case("array_gather", (8, 12, 1024, 64), 0, 8),
    gather_case("array_gather", (8, 12, 1024, 64), 2, 256),
    gather_case("array_gather", (10**6, 17), 0, 256),
    gather_case("array_gather", (512, 512, 3), 2, 3, torch.uint8),
    gather_case("array_gather", (64, 50257), 1, 5000),
    gather_case("array_gather", (4096, 256), 0, 1024, layout="transposed"),
    gather_case("array_gather", (256, 4096), 1, 1024, layout="transposed"),
    gather_case("array_gather", (4096, 256), 0, 1024, layout="every other"),
    gather_case("array_gather", (64, 32, 28, 28), 1, 16, layout="channels-last"),
    gather_case("array_gather", (50257, 768), 0, 64, device="cuda"),
    gather_case("array_gather", (50257, 768), 0, 32768, device="cuda"),
    gather_case("array_gather", (64, 50257), 1, 5000, device="cuda"),
    *(
        gather_rows_case(shape, places, device)
        for device in ("cpu", "cuda")
        for shape, places in [((10**5, 16), 2), ((64, 50257), 50), ((32, 1024, 64), 256)]
    ),
    backward_case((8192, 256), 16384),
    backward_case((10**5,), 10**6),
    *(backward_case((50257, 768), 32768, device="cuda", is_hot=x) for x in (False, True)),
    backward_case((1000,), 32768, device="cuda", is_hot=True),
    *(backward_case((1024, 768), n, x, "cuda") for x in HALF_AND_SINGLE for n in (64, 1024)),
    *(paged_case(PAGED_CACHE, n, x, "cpu", 3) for x in HALF_AND_SINGLE for n in (8, 64, 2048)),
    paged_case((10**6,), 10**5, torch.float32, "cpu"),
    paged_case((10**6, 16), 10**5, torch.float32, "cpu"),
    *(paged_case(PAGED_CACHE, n, torch.bfloat16, "cuda") for n in (8, 64, 2048, 32768)),
    *(scatter_rows_case(n, x, "cpu") for x in HALF_AND_SINGLE for n in (4, 256)),
    *(scatter_rows_case(n, torch.bfloat16, "cuda") for n in (4, 256)),
]
