"""The binary's two libraries: what they need and export, and their use of torch's threads."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.support.helpers import ROOT, run_python, run_tool
from torch_ext._build import recipe, rules, toolkit
from torch_ext._core.native import direct

MODULE = Path(direct.__file__)
OPERATORS = MODULE.with_name(recipe.OPERATORS_LIBRARY)
TORCH_FOLDER = Path(torch.__file__).parent / "lib"


def our_symbols(library, kind):
    """Without the templates of other libraries, which may have our types as arguments."""
    return set(re.findall(r" (_ZN3ext\w+)", run_tool("nm", "-D", kind, library).stdout))


def build_program(output, *sources):
    flags = [*rules.COMPILE_FLAGS.split(), "-Werror", rules.abi_flag(), f"-I{ROOT / 'csrc'}"]
    flags += [*rules.include_flags(None), f"-L{TORCH_FOLDER}", f"-Wl,-rpath,{TORCH_FOLDER}"]
    # As CMake's torch target does, since the library expects torch's others to be loaded.
    libraries = ["-Wl,--no-as-needed", "-ltorch", *rules.TORCH_LIBRARIES.split(), "-ldl"]
    run_tool(*toolkit.host_compiler(), *flags, *sources, *libraries, "-o", output)
    return output


def read_report(finished):
    return dict(re.findall(r"^(.*?): (.*)", finished.stdout, re.MULTILINE))


def test_operators_need_no_python():
    needed = re.findall(r"NEEDED.*\[(.*)\]", run_tool("readelf", "-d", OPERATORS).stdout)
    assert "libtorch_cpu.so" in needed and not [name for name in needed if "python" in name]
    assert not re.findall(r" _?Py\w+|\w*pybind\w*", run_tool("nm", "-Du", OPERATORS).stdout)


def test_operators_export_just_what_the_module_calls():
    assert our_symbols(OPERATORS, "--defined-only") == our_symbols(MODULE, "-u") != set()


@pytest.mark.slow
def test_path_is_printed_alone_and_in_the_report():
    assert run_python("-m", "torch_ext", "--library").stdout == f"{OPERATORS}\n"
    assert f"\nlibrary       {OPERATORS}\n" in run_python("-m", "torch_ext").stdout


@pytest.mark.slow
def test_module_takes_the_operators_beside_it(tmp_path):
    shutil.copy(OPERATORS, tmp_path)
    code = "import torch_ext; print(open('/proc/self/maps').read())"
    mapped = run_python("-c", code, LD_LIBRARY_PATH=tmp_path).stdout
    assert set(re.findall(rf"/.*/{OPERATORS.name}", mapped)) == {str(OPERATORS.resolve())}


@pytest.mark.slow
def test_import_after_load_library_takes_a_copy_and_refuses_another_build(tmp_path):
    copy = Path(shutil.copy(OPERATORS, tmp_path))
    code = f"import torch; torch.ops.load_library({str(copy)!r}); import torch_ext as x"
    assert run_python("-c", f"{code}; print(x.range(2))").stdout == "tensor([0, 1])\n"
    copy.write_bytes(copy.read_bytes() + b"other")
    assert f"has loaded another build, {copy}. " in run_python("-c", code, check=False).stderr


@pytest.mark.slow
def test_operators_and_their_arena_work_without_python(tmp_path):
    program = build_program(
        tmp_path / "program", ROOT / "tests/building/libraries/without_python.cpp"
    )

    def run(setting):
        return read_report(run_tool(program, OPERATORS, TORCH_EXT_POOL_MB=setting))

    usual = run("")
    assert usual["has Python"] == "0" and int(usual["sum"]) == sum(range(2**20))
    assert usual["meta"].startswith("ext::range: ")  # the meta kernels are in Python
    # The output of 64 MiB reuses the 8 MiB that the first call has left.
    assert 52 < int(usual["MiB kept"]) < 64
    assert int(run("0")["MiB kept"]) < 8 and 20 < int(run("32")["MiB kept"]) < 28
    assert "TORCH_EXT_POOL_MB is '1GB'; it must be a whole number" in run("1GB")["sum"]


@pytest.mark.slow
def test_jobs_follow_torchs_threads_and_pass_exceptions_on(tmp_path):
    sources = [ROOT / "tests/building/libraries/threads.cpp", ROOT / "csrc/cpu/parallel.cpp"]
    program = build_program(tmp_path / "program", *sources)
    for count in ("1", "3"):
        assert read_report(run_tool(program, count)) == {
            "threads": count,
            "from another thread": count,
            "sum over nested jobs": count,
            "caught": "1000",
        }


THREADS_IN_USE = """
import os, re, torch, torch_ext
torch.set_num_threads(3)
count = lambda: len(os.listdir("/proc/self/task"))
before = count()
torch_ext.range(2**23)
ours = count()
torch.ones(2**23)
runtimes = set(re.findall(r"/.*/lib[gi]?omp.*", open("/proc/self/maps").read()))
print(ours - before, count() - ours, len(runtimes))
"""


@pytest.mark.slow
def test_kernels_start_the_threads_that_torch_then_uses():
    assert run_python("-c", THREADS_IN_USE).stdout.split() == ["2", "0", "1"]
