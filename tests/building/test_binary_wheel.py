"""The wheel that `make wheel` builds loads with no compiler wherever its libraries can.

It is linked from the object files that `import torch_ext` made, so it takes seconds.
"""

import importlib.metadata
import importlib.util
import json
import re
import shutil
import sys
import zipfile

import pytest
import torch

import torch_ext
from tests.building.packages import USE, cache_of_objects, copy_checkout
from tests.support.helpers import ROOT, run_python, run_tool
from torch_ext._build import checksums, loader, recipe

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real cache")]

BINARY = "torch_ext/_binary"


def make_wheel(checkout, *settings):
    """Runs in this environment, which make is told to take as it is."""
    if not importlib.util.find_spec("auditwheel"):
        pytest.skip("needs auditwheel")
    here = [f"PYTHON={sys.executable}", f"RUN={sys.executable}", f"VENV={sys.prefix}"]
    as_it_is = f"--old-file={sys.prefix}/.extra-wheel"
    run_tool("make", "-C", copy_checkout(checkout), "wheel", as_it_is, *here, "ARGS=", *settings)
    (wheel,) = checkout.glob("dist/*")
    return wheel


def unpack(wheel, site):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return make_wheel(tmp_path_factory.mktemp("wheel") / "checkout")


@pytest.fixture
def site(wheel, tmp_path):
    return unpack(wheel, tmp_path / "site")


def use_without_compiler(site):
    settings = {"PATH": "/none", "CXX": "", "TORCH_EXT_CACHE": site.parent / "empty"}
    return run_python("-c", USE, cwd=site, check=False, **settings)


def assert_loads_without_compiler(site):
    finished = use_without_compiler(site)
    assert finished.stdout == f"[0, 1, 2] {site / BINARY / recipe.LIBRARY}\n", finished.stderr
    assert not (site.parent / "empty").exists()


def require_newer(library, family):
    """Makes the library need version 9 of those symbols, as if it came from a newer system."""
    content, count = re.subn(rb"(?<=\0%s_)\d" % family.encode(), b"9", library.read_bytes())
    assert count
    library.write_bytes(content)
    checksums.record(library)


def test_wheel_names_its_torch_and_requires_only_that(wheel, site):
    (installed,) = importlib.metadata.distributions(path=[str(site)])
    release = ".".join(torch.__version__.split(".")[:2])
    assert installed.version.startswith(f"{torch_ext.__version__}+torch{release}.")
    assert wheel.name.startswith(f"torch_ext-{installed.version}-cp") and "manylinux" in wheel.name
    required = [each for each in installed.requires if "extra ==" not in each]
    assert required == [f"torch=={importlib.metadata.version('torch')}"]
    assert sorted(file.name for file in site.rglob("*.so*") if ".checksum" not in file.name) == (
        sorted(recipe.LIBRARIES)
    )


def test_loads_after_auditwheel_and_after_strip(site):
    assert_loads_without_compiler(site)
    run_tool("strip", *site.rglob("*.so"))
    assert_loads_without_compiler(site)


def test_loads_after_auditwheel_has_stripped_it(wheel, tmp_path):
    stripped = make_wheel(tmp_path / "checkout", "ARGS=--strip")
    assert stripped.stat().st_size < wheel.stat().st_size
    assert_loads_without_compiler(unpack(stripped, tmp_path / "site"))


def test_loads_on_another_glibc_than_it_was_built_on(site):
    record = recipe.read_record(site / BINARY)
    (site / BINARY / recipe.RECORD).write_text(json.dumps({**record, "libc": "glibc 2.17"}))
    assert_loads_without_compiler(site)


# In the second case the operators' library alone could be loaded, and must not stay so.
@pytest.mark.parametrize(
    ("name", "family"), [(recipe.OPERATORS_LIBRARY, "GLIBC"), (recipe.LIBRARY, "GLIBCXX")]
)
def test_system_that_is_too_old_gets_a_rebuild_or_the_reason(site, tmp_path, name, family):
    require_newer(site / BINARY / name, family)
    reason = f"the installed binary cannot be loaded on this system .*{family}_9.*' not found"
    finished = use_without_compiler(site)
    assert finished.returncode == 1 and re.search(reason, finished.stderr)
    assert "or install a binary wheel that was built for this torch and system" in finished.stderr

    cache = cache_of_objects(tmp_path / "cache")
    first, second = (run_python("-c", USE, cwd=site, TORCH_EXT_CACHE=cache) for _ in range(2))
    assert re.search(reason, first.stderr) and "building" not in second.stderr
    assert first.stdout == second.stdout and first.stdout.startswith(f"[0, 1, 2] {cache}")


def test_compiler_that_is_too_new_for_the_loaded_libstdcxx_is_explained(tmp_path):
    found = loader.find_or_build()
    copy = shutil.copytree(found, tmp_path / found.name)
    require_newer(copy / recipe.LIBRARY, "GLIBCXX")
    error = run_python("-c", USE, check=False, TORCH_EXT_CACHE=tmp_path).stderr
    assert re.search(f"cannot load the binary .*GLIBCXX_9.* delete {re.escape(str(copy))}", error)


def test_binary_that_is_tied_to_a_bundled_torch_is_never_loaded(site):
    """auditwheel renames what it bundles, which is torch itself unless that is excluded."""
    library = site / BINARY / recipe.OPERATORS_LIBRARY
    library.write_bytes(library.read_bytes().replace(b"\0libc10.so\0", b"\0libc-1.so\0"))
    finished = use_without_compiler(site)
    assert finished.returncode == 1 and "was changed by more than `strip`" in finished.stderr


LABELS = """
import runpy, setuptools, torch
setuptools.setup = lambda **_: None
script = runpy.run_path("setup.py")
for version, cuda, hip, toolkit in [
    ("2.13.0+cpu", None, None, None),
    ("2.16.0+cu132", "13.2", None, "nvcc"),
    ("2.16.0+cu132", "13.2", None, None),
    ("2.14.1+rocm7.2", None, "7.2", None),
    ("2.11.0", "12.9", None, "nvcc"),
    ("2.11.0", None, None, None),
]:
    torch.__version__, torch.version.cuda, torch.version.hip = version, cuda, hip
    script["RECIPE"].choose_toolkit = lambda: (toolkit, "")
    print(script["label_binary"](script["RECIPE"]))
"""


def test_label_names_the_build_of_torch_and_missing_gpu_kernels():
    assert run_python("-c", LABELS).stdout.split() == [
        "torch2.13.cpu",
        "torch2.16.cu132",
        "torch2.16.cu132.cpuonly",
        "torch2.14.rocm7.2.cpuonly",
        "torch2.11.cu129",
        "torch2.11.cpu",
    ]


def test_binary_wheel_is_never_made_without_a_binary():
    settings = {"TORCH_EXT_BINARY_WHEEL": "1", "TORCH_EXT_NATIVE": "0"}
    finished = run_python(ROOT / "setup.py", "--version", check=False, **settings)
    assert finished.returncode == 1 and "a binary wheel needs Linux" in finished.stderr
