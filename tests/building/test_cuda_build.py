"""What a build for CUDA needs and decides. None of it takes a GPU."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from tests.support.helpers import ROOT, in_parallel, run_tool
from tests.support.opinfos import OPS
from torch_ext._build import loader, recipe, rules, toolkit
from torch_ext._core.native import direct
from torch_ext._integrations import other_devices

CSRC = ROOT / "csrc"

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@needs_nvcc
@pytest.mark.slow
def test_kernels_compile_without_a_warning_or_a_spill(tmp_path):
    cuda = toolkit.probe("nvcc")
    flags = [*rules.NVCC_FLAGS.split(), *cuda.architecture_flags("8.0 9.0"), f"-I{CSRC}"]
    strict = ["--Werror=all-warnings", "-Xcompiler=-Werror", "--resource-usage"]

    def compile_one(source):
        return run_tool(
            *cuda.nvcc, *flags, *strict, "-c", source, "-o", tmp_path / f"{source.name}.o"
        )

    sources = sorted(CSRC.glob("cuda/**/*.cu"))
    for source, finished in zip(sources, in_parallel(compile_one, sources), strict=True):
        report = finished.stderr
        assert ("Compiling entry" in report) or "__global__" not in source.read_text()
        assert report.count("for 'sm_80'") == report.count("for 'sm_90'")
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) <= {"0"}
        assert report.count("Compiling entry") <= report.count("bytes stack frame")


@needs_nvcc
@pytest.mark.slow
def test_glue_compiles_with_cuda():
    flags = [
        *f"{rules.COMPILE_FLAGS} {rules.CUDA_GLUE_FLAGS} -Werror -fsyntax-only".split(),
        "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE",  # a CPU torch lacks that one header
        f"-I{CSRC}",
        *rules.include_flags(toolkit.probe("nvcc")),
    ]
    uses_cuda = re.compile(r"cuda::|kHasCuda")
    sources = [x for x in CSRC.glob("**/*.cpp") if uses_cuda.search(x.read_text())]
    assert CSRC / "ops/support/device.cpp" in sources
    in_parallel(lambda source: run_tool(*toolkit.host_compiler(), *flags, source), sources)


def test_cuda_kernels_are_registered_exactly_when_they_were_built():
    built = recipe.read_record(Path(direct.__file__).parent)["gpus"] != recipe.NO_GPUS
    for info in OPS:
        dump = torch._C._dispatch_dump(info.op.name())
        assert bool(re.search(r"^CUDA: registered at .*csrc/", dump, re.MULTILINE)) == built
    assert built == other_devices.HAS_GPU_KERNELS


@pytest.fixture
def fake_toolkit(tmp_path, monkeypatch):
    """A CUDA 13.0 build of torch, and an nvcc of any version behind CUDA_HOME."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.delenv("TORCH_EXT_CUDA", raising=False)
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)

    def install(major, minor, complaint=""):
        log = (
            '#$ INCLUDES="-I/real home/include"\n#$ LIBRARIES= "-L/real home/lib"\n'
            f"#$ gcc -D__CUDACC_VER_MAJOR__={major} -D__CUDACC_VER_MINOR__={minor}\n{complaint}"
        )
        (tmp_path / "bin").mkdir(exist_ok=True)
        (tmp_path / "bin/nvcc").write_text(
            f"#!/bin/sh\necho {shlex.quote(log)} >&2\n"
            f"echo compute_60 compute_75 compute_80 compute_90\nexit {int(bool(complaint))}\n"
        )
        (tmp_path / "bin/nvcc").chmod(0o755)

    return install


def test_toolkit_is_where_nvcc_says(fake_toolkit):
    fake_toolkit(13, 2)
    cuda, _ = recipe.choose_toolkit()
    assert (cuda.includes, cuda.libraries) == (("/real home/include",), ("/real home/lib",))


@pytest.mark.parametrize("setting", ["g++ -pthread", "env g++ -isystem /tmp -O2", "g++ '-DA=$b;c'"])
def test_nvcc_gets_the_compiler_alone_and_ninja_gets_each_word(fake_toolkit, setting, monkeypatch):
    fake_toolkit(13, 0)
    monkeypatch.setenv("CXX", setting)
    assert toolkit.find().nvcc[1:] == ("-ccbin", "g++")
    first_line = rules.ninja_file([], None).splitlines()[0]
    assert first_line == f"cxx = {setting}".replace("$", "$$")


def test_reason_for_a_cpu_build_is_given(fake_toolkit, monkeypatch):
    def reason():
        cuda, choice = recipe.choose_toolkit()
        assert cuda is None
        return choice

    assert "nvcc cannot be run" in reason() and "Install a CUDA 13 toolkit" in reason()
    fake_toolkit(12, 8)
    assert re.search(r"built for CUDA 13.0, but .*nvcc is CUDA 12.8", reason())
    fake_toolkit(13, 0, "unsupported GNU version")
    assert "unsupported GNU version" in reason()
    fake_toolkit(13, 0)
    monkeypatch.setenv("TORCH_EXT_CUDA", "0")
    assert "TORCH_EXT_CUDA is 0" in reason()
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "is not a CUDA build" in reason()


@pytest.mark.parametrize(
    ("wanted", "codes"),
    [
        (toolkit.DEFAULT_ARCHITECTURES, "sm_75,compute_75 sm_80 sm_90"),
        ("6.0;8.0 9.0a+PTX;99.0", "sm_80 sm_90,compute_90"),
        ("Hopper", "sm_75,compute_75 sm_80 sm_90"),
    ],
)
def test_architectures_are_those_that_nvcc_can_build(fake_toolkit, wanted, codes):
    fake_toolkit(13, 0)
    flags = toolkit.find().architecture_flags(wanted)
    assert " ".join(re.findall(r"\[(.*?)\]", " ".join(flags))) == codes


def test_loader_prefers_cuda_kernels_and_needs_a_toolkit_only_to_build_them(
    fake_toolkit, tmp_path, monkeypatch
):
    built = []

    def build(sources, destination, cuda):
        built.append(cuda is not None)
        record = recipe.describe(sources, with_cuda=cuda is not None)
        recipe.publish(dict.fromkeys(recipe.LIBRARIES, b""), record, destination)

    monkeypatch.setattr(recipe, "build", build)
    monkeypatch.setattr(loader, "SHIPPED", tmp_path / "shipped")
    monkeypatch.setenv("TORCH_EXT_CACHE", str(tmp_path / "cache"))
    without = loader.find_or_build()
    assert loader.find_or_build() == without and built == [False]

    fake_toolkit(13, 0)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    with_cuda = loader.find_or_build()
    (tmp_path / "bin/nvcc").unlink()
    assert loader.find_or_build() == with_cuda != without and built == [False, True]

    with_cuda.rename(loader.SHIPPED)
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST")
    assert loader.find_or_build() == loader.SHIPPED

    # With no toolkit to build others, only the default architectures stand in for those asked for.
    for_default_gpus = recipe.describe(loader.find_sources(), with_cuda=True)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    assert loader.find_or_build() == without
    recipe.publish({}, for_default_gpus, loader.SHIPPED)
    assert loader.find_or_build() == loader.SHIPPED and built == [False, True]
