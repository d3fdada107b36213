"""The instruction set is chosen once per process, so each gets a process of its own."""

import platform
from pathlib import Path

import pytest

from tests.support.helpers import run_python
from torch_ext._core.native import direct

pytestmark = pytest.mark.sanitized

NEEDED_FLAGS = {
    "baseline": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
}


@pytest.mark.parametrize("isa", NEEDED_FLAGS)
@pytest.mark.slow
def test_kernels_are_right_on(isa):
    if not NEEDED_FLAGS[isa] <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this {platform.machine()} processor has no {isa}")
    capability = {"ATEN_CPU_CAPABILITY": "default" if isa == "baseline" else isa}
    assert f"CPU ({isa})" in run_python("-m", "torch_ext", **capability).stdout
    if isa != direct.cpu_isa():  # which this process tests
        options = [
            "-qx",
            "-p",
            "no:cacheprovider",
            "-m",
            "each_isa",
            "tests/ops",
            "tests/acceleration",
        ]
        run_python("-m", "pytest", *options, **capability)
