"""Random bits in awkward layouts, exact comparison, and Python in a new process."""

import functools
import math
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

ROOT = Path(__file__).parents[2]

LOOPS_CAN_WRITE = torch.__version__ >= "2.13"

DENSE_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble),
)
PROMOTABLE = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble),
)
INDEX_DTYPES = (torch.int32, torch.int64)
DTYPE_OF_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.cdouble}
WRITABLE_LAYOUTS = ("contiguous", "offset", "permuted", "channels_last", "cropped", "stepped")
LAYOUTS = (*WRITABLE_LAYOUTS, "expanded")


def random_bits(shape, dtype):
    """Every bit pattern, so floats include NaNs with payloads."""
    count = math.prod(shape) * dtype.itemsize
    raw = torch.randint(2 if dtype == torch.bool else 256, (count + 16,), dtype=torch.uint8)
    return raw[:count].clone().view(dtype).view(shape) if count else torch.empty(shape, dtype=dtype)


def random_values(shape, dtype):
    return torch.randn(shape, dtype=dtype)


def make(shape, dtype=torch.float, layout="contiguous", fill=random_bits):
    shape = tuple(shape)
    if layout == "contiguous":
        return fill(shape, dtype)
    if layout == "offset" or not shape:
        return fill((math.prod(shape) + 3,), dtype)[3:].view(shape)
    if layout == "permuted":
        return fill(shape[::-1], dtype).permute(*reversed(range(len(shape))))
    if layout == "channels_last":
        channels = max(len(shape) - 3, 0)
        moved = (*shape[:channels], *shape[channels + 1 :], shape[channels])
        return fill(moved, dtype).movedim(-1, channels)
    if layout == "cropped":
        cropped = range(len(shape))[-2:]
        padded = fill([size + 2 * (d in cropped) for d, size in enumerate(shape)], dtype)
        return padded[(..., *(slice(1, -1) for _ in cropped))]
    if layout == "stepped":
        step = 2 + shape[-1] % 4
        return fill((*shape[:-1], shape[-1] * step), dtype)[..., ::step]
    assert layout == "expanded"
    kept = [1 if (d + shape[-1]) % 2 else size for d, size in enumerate(shape)]
    return fill(kept, dtype).expand(shape)


def freed(tensor):
    copy = tensor.clone()
    copy.untyped_storage().resize_(0)
    return copy


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def storage_bytes(tensor):
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _copies_on(device, memories):
    """Each in an allocation of its own. Small ones travel together, since a transfer waits."""
    copies = {}
    for source in {memory.device for memory in memories.values()}:
        small = {k: x for k, x in memories.items() if x.device == source and len(x) < 1 << 20}
        if small:
            parts = torch.cat([*small.values()]).to(device).split([*map(len, small.values())])
            copies |= {key: part.clone() for key, part in zip(small, parts, strict=True)}
    return copies | {k: x.to(device, copy=True) for k, x in memories.items() if k not in copies}


def moved(tree, device):
    """The same bytes on `device`, with the same offsets, strides, aliasing and math bits."""
    memories = {x.untyped_storage()._cdata: storage_bytes(x) for x in tensors_in(tree)}
    copies = _copies_on(device, memories)

    def move(tensor):
        storage = copies[tensor.untyped_storage()._cdata].untyped_storage()
        result = torch.empty(0, dtype=tensor.dtype, device=device)
        result.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        result = result.conj() if tensor.is_conj() else result
        result = torch._neg_view(result) if tensor.is_neg() else result
        return result.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, move, tree)


def random_shape(rng, elements):
    """Up to five dims, with about `elements` in all."""
    shape = []
    for _ in range(rng.randrange(5)):
        shape.append(max(1, min(rng.choice([1, 2, 3, 4, 5, 8, 17, 33, 64, 130]), elements)))
        elements //= shape[-1]
    shape.insert(rng.randrange(len(shape) + 1), max(elements, 1))
    return shape


def as_bytes(tensor):
    """The bytes of the values, along a new last dim."""
    resolved = tensor.detach().resolve_conj().resolve_neg()
    width = resolved.element_size()
    return (
        torch.empty(0, dtype=torch.uint8)
        .set_(resolved.untyped_storage().cpu())
        .as_strided(
            (*resolved.shape, width),
            (*(stride * width for stride in resolved.stride()), 1),
            resolved.storage_offset() * width,
        )
    )


def assert_same_bits(actual, expected):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert torch.equal(as_bytes(ours), as_bytes(theirs)), f"{ours} is not {theirs}"


def refusal(function, args, kwargs, *, has_data=True):
    """The error, having checked that the call changed none of its arguments."""
    tensors = [x for x in tensors_in((args, kwargs)) if has_data and not x.is_meta]
    before = [(tensor.clone(), tensor._version) for tensor in tensors]
    with pytest.raises((RuntimeError, IndexError, ValueError)) as caught:
        function(*args, **kwargs)
    assert_same_bits([(tensor, tensor._version) for tensor in tensors], before)
    return f"{caught.type.__name__}: {caught.value}"


def name_of(value):
    """A test's id."""
    return getattr(value, "name", str(value).removeprefix("torch."))


def slow(*values, **options):
    """A case that `make test` leaves to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


@functools.cache
def stock_opinfo(name):
    """PyTorch's own OpInfo. Its table takes seconds to import, so only those who ask pay."""
    from torch.testing._internal.common_methods_invocations import op_db

    return next(info for info in op_db if info.name == name and not info.variant_test_name)


def start_python(*args, cwd=ROOT, python=sys.executable, **environment):
    """In a process group of its own, with its output in pipes."""
    return subprocess.Popen(
        [python, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def run_python(*args, check=True, **options):
    process = start_python(*args, **options)
    try:
        stdout, stderr = process.communicate()
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)  # Ctrl-C does not reach another group
        raise
    assert not check or process.returncode == 0, stdout + stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_tool(*command, stdin="", **environment):
    """Runs a compiler, or a program that it built, which must succeed."""
    options = {"input": stdin, "env": {**os.environ, **environment}, "text": True}
    finished = subprocess.run(command, capture_output=True, check=False, **options)
    assert finished.returncode == 0, finished.stderr
    return finished


def in_parallel(function, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))
