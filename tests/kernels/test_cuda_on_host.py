"""The real CUDA kernels and launchers, run on the host under ASan and UBSan; see cuda_on_host/."""

import re

import pytest

from tests.support.helpers import ROOT, in_parallel, run_tool
from torch_ext._build import rules, toolkit

CSRC, SHIM = ROOT / "csrc", ROOT / "tests/kernels/cuda_on_host"

pytestmark = pytest.mark.slow

SEEDS_PER_JOB = 250

FLAGS = "-std=c++20 -g1 -ffp-contract=off -fno-strict-aliasing -Wall -Wno-unknown-pragmas -Werror"
SANITIZERS = "-fsanitize=address,undefined,alignment,float-cast-overflow -fno-sanitize-recover=all"


def run(*command):
    options = "detect_stack_use_after_return=0:detect_leaks=0"
    return run_tool(*command, ASAN_OPTIONS=options).stdout


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda_on_host")
    compiler = toolkit.host_compiler()
    # main.cpp stands in for parallel.cpp, which needs torch's threads.
    oracle = [x for x in CSRC.glob("cpu/**/*.cpp") if x.name != "parallel.cpp"]

    def compile_one(source):
        flags = "-O1 -DEXT_BASELINE_ONLY" if source in oracle else f"-O1 {SANITIZERS}"
        output = folder / f"{source.parent.name}.{source.name}.o"
        includes = [f"-I{SHIM}", f"-I{CSRC}", *rules.include_flags(None)]
        run(*compiler, *f"{FLAGS} {flags} -xc++ -c".split(), *includes, source, "-o", output)
        return output

    objects = in_parallel(compile_one, [*CSRC.glob("cuda/**/*.cu"), *oracle, *SHIM.glob("*.cpp")])
    run(*compiler, *SANITIZERS.split(), "-no-pie", *objects, "-o", folder / "program")
    return folder / "program"


def test_every_kernel_matches_the_cpu_on_random_plans(program):
    cases = {case: int(seeds) for case, seeds in map(str.split, run(program).splitlines())}
    jobs = [
        (case, str(first), str(min(first + SEEDS_PER_JOB, seeds)))
        for case, seeds in cases.items()
        for first in range(0, seeds, SEEDS_PER_JOB)
    ]
    printed = in_parallel(lambda job: run(program, *job), jobs)
    launched = {int(address, 16) for addresses in printed for address in addresses.split()}

    sources = "".join(path.read_text() for path in CSRC.glob("cuda/**/*.cu*"))
    names = "|".join(re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)\(", sources))
    pattern = (
        rf"^(\w+) [tTW] ((?:void )?ext::cuda::(?:\(anonymous namespace\)::)?(?:{names})[<(].*\))$"
    )
    kernels = re.findall(pattern, run("nm", "--demangle", program), re.MULTILINE)
    kernels = {int(address, 16): name for address, name in kernels if "lambda" not in name}
    assert launched <= set(kernels)
    assert [name for address, name in kernels.items() if address not in launched] == []
