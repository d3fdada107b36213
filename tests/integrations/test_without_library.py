"""Machines without our kernels. `make test-portable` runs the contract's tests in that mode."""

import warnings

import pytest
import torch

import torch_ext
from tests.support.helpers import assert_same_bits, run_python
from tests.support.opinfos import each_op
from tests.support.without_kernels import without_a_kernel
from torch_ext._build import loader, recipe
from torch_ext._core import schemas
from torch_ext._core.registry import OPERATORS
from torch_ext._integrations import other_devices

# Another system, as far as torch_ext can tell: torch itself is loaded first.
PROGRAM = """
import os, sys, warnings, torch
if len(sys.argv) > 1:
    sys.platform, sys.modules["fcntl"] = sys.argv[1], None
    del os.confstr, os.sched_getaffinity
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import torch_ext
    array = torch_ext.TensorArray((2,), capacity=2, dtype=torch.int64)
    array.append(torch_ext.collate([{"id": 1}, {"id": 7}])["id"])
    with torch_ext.accelerate():
        print(torch_ext.shard_index(array.stack(), 10, 2, 1).tolist())
    torch_ext.empty_cache()
print(*(each.message for each in caught), sep="\\n")
"""


@pytest.mark.parametrize(
    ("system", "setting", "reason"),
    [
        ([], 0, "TORCH_EXT_NATIVE is 0"),
        (["darwin"], "", "its kernels build only on Linux, and this is darwin"),
        (["win32"], 1, "its kernels build only on Linux, and this is win32"),
    ],
    ids=["asked", "macOS", "Windows"],
)
@pytest.mark.slow
def test_runs_with_one_warning_and_builds_nothing(system, setting, reason, tmp_path):
    settings = {"TORCH_EXT_NATIVE": setting, "TORCH_EXT_CACHE": tmp_path, "CXX": "no-compiler"}
    assert run_python("-c", PROGRAM, *system, **settings).stdout.splitlines() == [
        "[[-1, 2]]",
        f"torch_ext: {reason}, so its operators run as stock ones, and more slowly",
    ]
    assert not any(tmp_path.iterdir())


def test_missing_compiler_names_the_setting(tmp_path):
    settings = {"TORCH_EXT_CACHE": tmp_path, "CXX": "no-compiler"}
    error = run_python("-c", "import torch_ext", check=False, **settings).stderr.splitlines()[-1]
    assert "'no-compiler' was not found" in error and error.endswith("set TORCH_EXT_NATIVE=0.")
    assert issubclass(recipe.BuildError, ImportError)


@pytest.mark.slow
def test_report_says_why_there_is_no_library():
    assert (
        "none, because TORCH_EXT_NATIVE is 0"
        in run_python("-m", "torch_ext", TORCH_EXT_NATIVE=0).stdout
    )
    refused = run_python("-m", "torch_ext", "--library", check=False, TORCH_EXT_NATIVE=0)
    assert refused.returncode != 0 and "there is no library, because" in refused.stderr


def test_sources_give_the_schemas_and_tags_that_the_library_has():
    read = schemas.read_definitions(loader.find_sources())
    assert {str(torch._C.parse_schema(f"ext::{text}")): set(tags) for text, tags in read} == {
        str(op._schema): set(op.tags) for op in OPERATORS
    }


@each_op
@pytest.mark.skipif(other_devices.HAS_GPU_KERNELS, reason="the library has CUDA kernels")
def test_gpu_tensors_take_the_decomposition_with_one_warning(info):
    other_devices._warn_of_gpu.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for ours, kernel in zip(info.samples(), info.samples(), strict=True):
            assert_same_bits(ours.run(without_a_kernel(info.op, "CUDA")), kernel.run(info.op))
    said = [each for each in caught if "this build has no GPU kernels" in str(each.message)]
    assert len(said) == (not info.returns_views)


def test_range_of_cpu_bounds_heads_for_a_gpu_without_kernels():
    if torch.cuda.is_available():
        assert torch_ext.range(3, device="cuda").tolist() == [0, 1, 2]
        return
    with pytest.raises((RuntimeError, AssertionError)) as caught:
        torch_ext.range(3, device="cuda")
    assert "there is no kernel" not in str(caught.value)  # it is torch that has no GPU
