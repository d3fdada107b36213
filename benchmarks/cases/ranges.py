"""ranges, against a recipe of cumsum and repeat_interleave that does not validate the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h

LENGTHS: dict[str, Callable[[], Tensor]] = {
    "256 rows of about 8": lambda: torch.randint(17, (256,)),
    "4,096 rows of about 256": lambda: torch.randint(513, (4096,)),
    "10^6 rows of about 4": lambda: torch.randint(9, (10**6,)),
    "10^7 in one of 4,096 rows": lambda: (torch.arange(4096) == 1000) * 10**7,
    "10^7 evenly in 4,096 rows": lambda: torch.full((4096,), 10**7 // 4096),
}


def recipe(starts: Tensor, ends: Tensor, size: int | None) -> tuple[Tensor, Tensor]:
    lengths = ends - starts
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    size = int(offsets[-1]) if size is None else size
    shifts = (starts - offsets[:-1]).repeat_interleave(lengths, output_size=size)
    return shifts.add_(torch.arange(size, device=starts.device)), offsets


def aten_recipe(starts: Tensor, ends: Tensor, size: int | None) -> tuple[Tensor, Tensor]:
    aten = torch.ops.aten
    lengths = aten.sub.Tensor(ends, starts)
    offsets = aten.constant_pad_nd(aten.cumsum(lengths, 0), [1, 0])
    size = int(offsets[-1]) if size is None else size
    shifts = aten.sub.Tensor(starts, offsets[:-1])
    shifts = aten.repeat_interleave.self_Tensor(shifts, lengths, output_size=size)
    return aten.add_.Tensor(shifts, aten.arange.default(size, device=starts.device)), offsets


def numpy_recipe(starts: Any, ends: Any) -> tuple[Any, Any]:
    lengths = ends - starts
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    values = (starts - offsets[:-1]).repeat(lengths)
    values += np.arange(offsets[-1])
    return values, offsets


def case(rows: str, device: str, *, sized: bool) -> h.Case:
    def prepare() -> h.Contest:
        lengths = LENGTHS[rows]()
        starts, total = torch.randint_like(lengths, 10**6), int(lengths.sum())
        ends, size = starts + lengths, total if sized else None
        arrays = h.to_numpy(starts), h.to_numpy(ends)
        return h.Contest(
            {
                h.DIRECT: lambda: torch_ext.ranges(starts, ends, output_size=size),
                h.BOXED: lambda: torch.ops.ext.ranges(starts, ends, output_size=size),
                h.EAGER: lambda: recipe(starts, ends, size),
                h.ATEN: lambda: aten_recipe(starts, ends, size),
                h.COMPILED: h.compile_lazily(recipe, starts, ends, total),
                h.NUMPY: lambda: numpy_recipe(*arrays),
                h.LIMIT: h.warm_fill(8 * (total + len(lengths))),
            }
        )

    targets = [h.Target(h.DIRECT, h.EAGER, 3)]
    if device == "cpu":
        targets = [h.Target(h.DIRECT, h.EAGER, 5), h.Target(h.DIRECT, h.NUMPY, 3)]
    return h.Case("ranges", rows + ", output_size" * sized, prepare, targets, device)


CASES = [
    *(case(rows, "cpu", sized=False) for rows in LENGTHS),
    *(case(rows, "cuda", sized=True) for rows in LENGTHS),
    case("4,096 rows of about 256", "cuda", sized=False),
]
