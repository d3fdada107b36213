"""array_write against index_copy_ and assignment, and array_read against index_select."""

import torch
from torch import Tensor

import torch_ext
from benchmarks import harness as h
from benchmarks.cases.inputs import make

SLOTS, SLOT = 16, 5
ASSIGN = "array[i] = value"
SLOT_BYTES = {"32 B": 32, "4 KiB": 4 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20}


def operands(nbytes: int) -> tuple[Tensor, Tensor, Tensor]:
    width = nbytes // 4
    return make((SLOTS, width), torch.float32), torch.tensor([SLOT]), make((width,), torch.float32)


def write_case(size: str) -> h.Case:
    def prepare() -> h.Contest:
        array, index, value = operands(SLOT_BYTES[size])
        row, numpy_array, numpy_value = value[None], array.numpy(), value.numpy()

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

    targets = (h.NEVER_SLOWER, h.Target(h.DIRECT, h.EAGER, 1.5), h.Target(h.DIRECT, ASSIGN, 0.9))
    return h.Case("array_write", f"write {size}", prepare, targets)


def read_case(size: str) -> h.Case:
    def prepare() -> h.Contest:
        array, index, value = operands(SLOT_BYTES[size])
        # Slots of shape (1, n) here give the shape that index_select gives, with no further call.
        rows, numpy_array = array[:, None], array.numpy()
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

    return h.Case("array_read", f"read {size}", prepare)


CASES = [*map(write_case, SLOT_BYTES), *map(read_case, SLOT_BYTES)]
