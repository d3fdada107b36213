"""The whole library built with clang, and held to the same oracles."""

import platform
import re
import shutil
from pathlib import Path

import pytest

from tests.building.test_libraries import THREADS_IN_USE
from tests.kernels.test_isa import NEEDED_FLAGS
from tests.support.helpers import run_python, run_tool
from torch_ext._build import recipe

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("clang"),  # which then builds once
    pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++"),
]

CAPABILITIES = {"baseline": "default", "avx2": "avx2", "avx512": "avx512"}

CHECKS = """
import itertools, torch, torch_ext
from tests.fuzz.check import check_seeds
from tests.support.helpers import assert_same_bits, make
from tests.kernels.test_copy_strategies import CALLS, directions
from torch_ext._core.native import direct

direct.set_always_parallel(True)
jobs = [(call.parts(), call.dim) for call in CALLS.values()]
# The loops that clang has a version of its own for: weaves of a few parts, and packing.
dtypes = (torch.uint8, torch.int16, torch.int32, torch.int64, torch.cdouble)
for dtype, count, rows in itertools.product(dtypes, (2, 3, 4), (64, 65, 128, 129, 301)):
    jobs += [([make((rows,), dtype) for _ in range(count)], 1)]
    jobs += [([make((rows, count), dtype)[:, -1]], 0)]
for parts, dim in jobs:
    whole = torch.stack(parts, dim).contiguous()
    assert_same_bits(torch_ext.stack(parts, dim), whole)
    if False in directions(whole, parts):
        assert_same_bits(torch_ext.unbind_copy(whole, dim), parts)
outcomes = check_seeds(range(3000))
print(direct.cpu_isa(), sum(n for (_, outcome), n in outcomes.items() if outcome == "right"))
"""


@pytest.fixture(scope="module")
def with_clang():
    """The settings of a process that loads clang's binary. Its cache lies within the usual one."""
    return {
        "CXX": "clang++",
        "TORCH_EXT_CXXFLAGS": "-Werror",
        "TORCH_EXT_CUDA": "0",
        "TORCH_EXT_CACHE": recipe.cache_root() / "clang",
    }


def test_builds_without_a_warning(with_clang):
    library = Path(run_python("-m", "torch_ext", "--library", **with_clang).stdout.strip())
    for name in recipe.LIBRARIES:
        comment = run_tool("readelf", "-p", ".comment", library.with_name(name)).stdout
        assert re.search(r"clang version \d+", comment)


def test_shares_torchs_threads_and_their_one_runtime(with_clang):
    assert run_python("-c", THREADS_IN_USE, **with_clang).stdout.split() == ["2", "0", "1"]


@pytest.mark.parametrize("isa", CAPABILITIES)
def test_copies_and_generated_calls_match_their_oracles(with_clang, isa):
    if not NEEDED_FLAGS[isa] <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this {platform.machine()} processor has no {isa}")
    finished = run_python("-c", CHECKS, ATEN_CPU_CAPABILITY=CAPABILITIES[isa], **with_clang)
    used, right = finished.stdout.split()
    assert used == isa and int(right) > 1500
