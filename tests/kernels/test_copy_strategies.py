"""Each choice in csrc/cpu/copy/strategy.h has a call that reaches it and gives the right bytes.

The library does not say what it chose. So copy_strategies/driver.cpp is linked with the engine,
less its slow-to-compile vector loops, and reports the choices for the same plan.
"""

import itertools
import platform
import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch import cdouble, float32, float64, int16, uint8

import torch_ext
from tests.support.helpers import PROMOTABLE, ROOT, assert_same_bits, in_parallel, make, run_tool
from torch_ext._build import rules, toolkit
from torch_ext._core.native import direct

ENGINE = ROOT / "csrc/cpu/copy"
VECTOR_BYTES = {"baseline": 16, "avx2": 32, "avx512": 64}
DRIVER = ROOT / "tests/kernels/copy_strategies/driver.cpp"
# What the baseline instructions of each machine have no use for.
NOT_ON_BASELINE = {
    "x86_64": ("WeaveLoop::kLanes", "WeaveLoop::kStrips"),
    "aarch64": ("WeaveLoop::kStrips", "BoxLoop::kNonTemporal", "weaves_past_cache"),
}


@dataclass(frozen=True)
class Call:
    """A stack of `count` parts. If they are contiguous and of one dtype, its inverse too."""

    count: int
    shape: tuple[int, ...]
    dim: int
    dtypes: tuple[torch.dtype, ...] = (float32,)
    view: Callable = lambda part: part

    def parts(self):
        dtypes = itertools.islice(itertools.cycle(self.dtypes), self.count)
        return [self.view(make(self.shape, dtype)) for dtype in dtypes]


def transposed(part):
    return part.mT


CALLS = {
    "Method::kRowWeave": Call(5, (70, 3), 1),
    "Method::kColumnWeave": Call(2, (40, 50), 2, view=transposed),
    "Method::kTiles": Call(3, (9, 300), 1),
    "Method::kSmallTiles": Call(3, (5000, 2), 1, (float64,), lambda part: part[:, 0]),
    "Method::kStagedTiles": Call(9, (5000, 2), 1, (uint8,), lambda part: part[:, 0]),
    "prefetches_next_part": Call(700, (401,), 0),
    "weaves_past_cache": Call(3, (1_400_001,), 1),
    "BoxLoop::kNonTemporal": Call(3, (1200, 1201), 1),
    "BoxLoop::kOneRun": Call(3, (999,), 0),
    "BoxLoop::kRuns": Call(3, (9, 50), 0, view=lambda part: part[:, 1:]),
    "BoxLoop::kPacked": Call(3, (999, 3), 0, view=lambda part: part[:, 0]),
    "BoxLoop::kStreamed": Call(3, (300, 1201), 1),
    "BoxLoop::kRepeated": Call(3, (9, 1), 0, view=lambda part: part.expand(9, 77)),
    "BoxLoop::kTransposed": Call(3, (27, 290), 0, view=transposed),
    "BoxLoop::kBands": Call(3, (70, 90), 0, view=transposed),
    "BoxLoop::kSmallBlocks": Call(3, (99, 3, 5), 0, view=transposed),
    "BoxLoop::kListed": Call(3, (99, 3, 2), 0, (float64,), transposed),
    "CastSource::kInPlace": Call(3, (999,), 0, (float32, int16)),
    "CastSource::kGathered": Call(3, (30, 40), 0, (float32, int16), transposed),
    "WeaveLoop::kUnrolled": Call(3, (999,), 1),
    "WeaveLoop::kLanes": Call(7, (999,), 1, (uint8,)),
    "WeaveLoop::kSquares": Call(37, (99,), 1),
    "WeaveLoop::kStrips": Call(5, (999,), 1),
    "WeaveLoop::kBursts": Call(5, (999, 3), 1),
    "WeaveLoop::kRows": Call(5, (99, 3), 1, (cdouble,)),
}


def declared_choices():
    """Maps the driver's word for each enumerator and flag of strategy.h to its name."""
    header = re.sub(r"//.*", "", (ENGINE / "strategy.h").read_text())
    (strategy,) = re.findall(r"struct Strategy \{(.*?)\};", header, re.DOTALL)
    flags = re.findall(r"\w+", " ".join(re.findall(r"bool (.*?);", strategy)))
    choices = {flag: flag for flag in flags}
    for enum, body in re.findall(r"enum class (\w+).*?\{(.*?)\}", header, re.DOTALL):
        for value, name in enumerate(re.findall(r"\w+", body)):
            choices[f"{enum} {value}"] = f"{enum}::{name}"
    return choices


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy_strategies")
    compiler = toolkit.host_compiler()
    flags = ["-std=c++20", "-DEXT_BASELINE_ONLY", f"-I{ROOT / 'csrc'}", *rules.include_flags(None)]
    isa = direct.cpu_isa()
    has_byte_shuffle = isa != "baseline" or platform.machine() == "aarch64"
    flags += [f"-DVECTOR_BYTES={VECTOR_BYTES[isa]}", f"-DHAS_BYTE_SHUFFLE={has_byte_shuffle:d}"]
    # As one unit, the runners parse the standard headers once. The driver includes strategy.cpp.
    runners = folder / "runners.cpp"
    sources = [x for x in ENGINE.glob("*.cpp") if x.name != "strategy.cpp"]
    sources.append(DRIVER.with_name("idle_loops.cpp"))
    runners.write_text("".join(f'#include "{source}"\n' for source in sources))

    def compile_one(source):
        run_tool(*compiler, *flags, "-c", source, "-o", folder / f"{source.name}.o")
        return folder / f"{source.name}.o"

    objects = in_parallel(compile_one, [runners, DRIVER])
    run_tool(*compiler, *objects, "-o", folder / "driver")
    return folder / "driver"


def describe_plan(whole, dim, parts, to_whole):
    """The numbers that the driver reads: a SlicePlan, with its dims merged as the operators do."""
    tensors, shape = [whole.select(dim, 0), *parts], parts[0].shape
    assert 1 not in shape
    sizes, dims = [], []
    for d, size in enumerate(shape):
        if d > 0 and all(x.stride(d - 1) == size * x.stride(d) for x in tensors):
            sizes[-1], dims[-1] = sizes[-1] * size, d
        else:
            sizes, dims = [*sizes, size], [*dims, d]

    def strides(tensor):
        return [tensor.stride(d) * tensor.itemsize for d in dims]

    has_casts = any(part.dtype != whole.dtype for part in parts)
    has_part_strides = has_casts or not all(part.is_contiguous() for part in parts)
    sizes_in_memory = (x.untyped_storage().nbytes() for x in (whole, *parts))
    *starts, end = itertools.accumulate(sizes_in_memory)
    numbers = [to_whole, has_part_strides, has_casts, end]
    numbers += [PROMOTABLE.index(whole.dtype), len(parts), whole.stride(dim) * whole.itemsize]
    numbers += [len(sizes), *sizes, *strides(tensors[0])]
    for part, start in zip(parts, starts, strict=True):
        numbers += [start + part.storage_offset() * part.itemsize]
        numbers += [PROMOTABLE.index(part.dtype), *strides(part)]
    return " ".join(str(int(number)) for number in numbers)


def directions(whole, parts):
    """The values of `to_whole` that the operators can ask for."""
    has_inverse = all(part.is_contiguous() and part.dtype == whole.dtype for part in parts)
    return [True, False] if has_inverse else [True]


def test_every_choice_has_a_call():
    assert set(CALLS) == set(declared_choices().values())


@pytest.mark.parametrize("choice", CALLS)
def test_call_reaches_its_choice_and_copies_the_right_bytes(choice, driver, set_threads):
    if direct.cpu_isa() == "baseline" and choice in NOT_ON_BASELINE[platform.machine()]:
        pytest.skip("these instructions have no use for it")
    call, names = CALLS[choice], declared_choices()
    parts = call.parts()
    whole = torch.stack(parts, call.dim).contiguous()

    for to_whole in directions(whole, parts):
        printed = run_tool(driver, stdin=describe_plan(whole, call.dim, parts, to_whole)).stdout
        assert choice in [names[line] for line in printed.splitlines()]
    # The driver makes the choices of one thread. More threads may cut the work another way.
    for threads in (1, 3):
        set_threads(threads)
        assert_same_bits(torch_ext.stack(parts, call.dim), whole)
        if False in directions(whole, parts):
            assert_same_bits(torch_ext.unbind_copy(whole, call.dim), parts)
