"""Random arguments. A tensor ends where its allocation does, so a sanitizer sees an overrun."""

import math
import random

import torch

from tests.support.helpers import DENSE_DTYPES

INT64_EDGES = (0, 1, -1, 2**31 - 1, 2**31, -(2**31) - 1, 2**53 + 1, 2**63 - 1, -(2**63))
REAL_EDGES = (0.0, 0.1, 1e-320, 65520.0, 1e39, -1e308, 2.0**63, math.inf, math.nan)

_POOL_BYTES = 1 << 22
_generator = torch.Generator().manual_seed(0)
_BITS = torch.randint(256, (_POOL_BYTES,), dtype=torch.uint8, generator=_generator)
_SMALL = {dtype: (_BITS % (2 if dtype == torch.bool else 7)).to(dtype) for dtype in DENSE_DTYPES}


class Arguments(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.buffers = []  # the bytes behind every tensor
        # What PyTorch's casts and negation make of a NaN varies with the loop that they choose. So
        # a call has either those, or every bit pattern.
        self.is_tame = self.rarely(0.4)

    def rarely(self, chance=0.1):
        return self.random() < chance

    def dtype(self):
        return self.choice(DENSE_DTYPES)

    def shape(self, least_rank=0):
        sizes = [self.choice((1, 1, 2, 2, 3, 4, 5)) for _ in range(self.randint(least_rank, 3))]
        for _ in range(2):
            if sizes and self.rarely(0.15):
                sizes[self.randrange(len(sizes))] = self.choice((0, 16, 17, 33, 64, 67))
        return sizes

    def dim(self, rank):
        return self.randrange(-rank, rank)

    def tensor(self, shape, dtype, *, is_written=False):
        order = list(range(len(shape)))
        if self.rarely(0.4):
            self.shuffle(order)
        strides, step = [0] * len(shape), self.choice((1, 1, 1, 1, 2, 3))
        for d in reversed(order):
            if is_written or not self.rarely():
                strides[d] = step
                step = step * max(shape[d], 1) + self.rarely() * self.randrange(4)
        offset = self.choice((0, 0, 1, 3))
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        count = offset + (0 if 0 in shape else span)
        tensor = self._buffer(count, dtype).as_strided(shape, strides, offset)
        if self.is_tame and dtype in (torch.float, torch.cfloat, torch.int64) and self.rarely(0.3):
            return tensor.conj() if dtype.is_complex else torch._neg_view(tensor)
        return tensor

    def holding(self, values, shape, dtype):
        tensor = self.tensor(shape, dtype, is_written=True)
        exact = torch.double if dtype.is_floating_point else torch.int64
        return tensor.copy_(torch.tensor(values, dtype=exact).view(shape))

    def view_of(self, tensor, shape):
        """Any elements of the same storage."""
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        strides = [self.randrange(4) for _ in shape]
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if 0 in shape or span > count:
            return self.tensor(shape, tensor.dtype)
        return tensor.as_strided(shape, strides, self.randint(0, count - span))

    def integer(self):
        return self.choice(INT64_EDGES) if self.rarely(0.3) else self.randint(-4, 9)

    def instead_of(self, value):
        """Something that is probably wrong where `value` was right."""
        if self.rarely(0.05):
            return self.choice((None, "text", 0.5j, {}, 2**64))
        if isinstance(value, list):
            changed = list(value)
            changed[self.randrange(len(value))] = self.instead_of(value[0])
            return [] if self.rarely() else changed
        if isinstance(value, torch.Tensor):
            if self.rarely(0.2):
                return self.view_of(value, list(value.shape))
            shape = self.shape() if self.rarely(0.5) else list(value.shape)
            return self.tensor(shape, self.dtype() if self.is_tame else value.dtype)
        if isinstance(value, str):
            return self.choice(("", "error", "drop", "ceil", "floor", "wrap", "é"))
        if isinstance(value, torch.dtype):
            return self.dtype()
        if isinstance(value, torch.memory_format):
            return torch.channels_last
        return self.choice(REAL_EDGES) if isinstance(value, float) else self.integer()

    def _buffer(self, count, dtype):
        if self.is_tame or dtype == torch.bool:
            first = self.randrange(_POOL_BYTES - count)
            buffer = _SMALL[dtype][first : first + count].clone()
        else:
            first = self.randrange(_POOL_BYTES // dtype.itemsize - count)
            buffer = _BITS.view(dtype)[first : first + count].clone()
        if count:
            self.buffers.append(buffer.view(torch.uint8))
        return buffer
