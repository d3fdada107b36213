"""Samples and checks that the tests of `collate` share."""

import collections
import time

import numpy as np
import torch
from torch.utils.data import DataLoader

import torch_ext
from tests.support.helpers import DENSE_DTYPES, LAYOUTS, assert_same_bits, make

NUMPY_CODES = "?bhilqBHILefdFD"
Pair = collections.namedtuple("Pair", "first second")
REFUSALS = (IndexError, KeyError, OverflowError, RuntimeError, TypeError, ValueError)


class Tagged(torch.Tensor):
    pass


def assert_same(ours, stock):
    """In every container's type too, which pytrees do not all see."""
    assert type(ours) is type(stock)
    if ours is stock:
        return
    if isinstance(stock, torch.Tensor):
        assert_same_bits(ours, stock)
    elif isinstance(stock, collections.abc.Mapping):
        assert list(ours) == list(stock)
        assert_same(list(ours.values()), list(stock.values()))
    elif isinstance(stock, collections.abc.Sequence) and not isinstance(stock, (str, bytes)):
        for our_item, item in zip(ours, stock, strict=True):
            assert_same(our_item, item)
    else:
        assert np.all(ours == stock)


def in_worker(function, batches, start_method="fork"):
    options = {"num_workers": 1, "multiprocessing_context": start_method, "timeout": 120}
    return list(DataLoader(batches, None, collate_fn=function, **options))


def make_array(shape, code, layout="contiguous"):
    dtype = torch.from_numpy(np.empty(0, code)).dtype
    return make(shape, dtype, layout).numpy().view(code)


def draw_leaf(rng):
    """What makes a leaf, given the size of its first dim."""
    kind = rng.choice(["array", "array", "tensor", "int", "float", "bool", "scalar"])
    shape = [rng.choice([0, 1, 1, 2, 3, 5, 33]) for _ in range(rng.randrange(4))]
    codes = rng.sample("?bhilBefdF", 2) if rng.random() < 0.2 else [rng.choice(NUMPY_CODES)]
    dtype, layouts = rng.choice(DENSE_DTYPES), rng.choice([LAYOUTS[:1], LAYOUTS])

    def sized(length):
        return [length, *shape[1:]] if shape and length is not None else shape

    return {
        "array": lambda n: make_array(sized(n), rng.choice(codes), rng.choice(layouts)),
        "tensor": lambda n: make(sized(n), dtype, rng.choice(layouts)),
        "int": lambda n: rng.randrange(-(2**63), 2**63),
        "float": lambda n: rng.gauss(0, 1),
        "bool": lambda n: rng.random() < 0.5,
        "scalar": lambda n: np.array(rng.randrange(100)).astype(codes[0].replace("L", "l"))[()],
    }[kind]


def draw_batch(rng, lengths):
    a, b, c = (draw_leaf(rng) for _ in range(3))
    sizes = [rng.choice(lengths) for _ in range(rng.choice([1, 2, 3, 9]))]
    return [{"a": a(n), "b": Pair(b(n), (c(n),))} for n in sizes]


EACH_LEAF_WITH_ONES = {"a": 1, "first": 1, "second": {0: 1}}


def collate_with(call):
    return torch_ext.collate(call[0], **call[1])


def mapped_segments(process="self"):
    """The address range of each of our segments in a process's memory map, by inode."""
    with open(f"/proc/{process}/maps") as maps:
        mapped = [line.split() for line in maps if "memfd:torch_ext" in line]
    return {x[4]: range(*(int(end, 16) for end in x[0].split("-"))) for x in mapped}


def segments_of(*tensors):
    spans = mapped_segments().items()
    return {inode for inode, span in spans for x in tensors if x.data_ptr() in span}


def eventually(condition):
    """A thread unmaps a worker's segments, a moment after the worker has ended."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
