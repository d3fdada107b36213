import os

import hypothesis
import pytest
import torch

from tests.support.helpers import ROOT
from tests.support.without_kernels import decompositions_as_cpu_kernels
from torch_ext._core.native import HAS_KERNELS, direct

direct.set_always_parallel(True)  # the tests keep the cores busy, and must still reach the threads

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()


def pytest_configure(config):
    """Parallel workers inherit these. Each keeps two threads, so kernels still split their work."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "2")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # a spinning thread takes a core
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if ROOT / "tests/ops" in item.path.parents and not item.get_closest_marker("unsanitized"):
            item.add_marker("sanitized")
        if not HAS_KERNELS and item.get_closest_marker("kernel_only"):
            item.add_marker(pytest.mark.skip(reason="needs the native library"))


def pytest_generate_tests(metafunc):
    if "implementation" in metafunc.fixturenames:
        kernel_only = metafunc.definition.get_closest_marker("kernel_only")
        names = ["kernel"] if kernel_only else ["kernel"] * HAS_KERNELS + ["decomposition"]
        metafunc.parametrize("implementation", names, indirect=True)


@pytest.fixture
def implementation(request):
    """Runs a test with the kernels, and again with the decompositions in their place."""
    if request.param == "kernel" or not HAS_KERNELS:  # the operators are already as asked
        yield request.param
        return
    with decompositions_as_cpu_kernels() as called:
        yield request.param
    assert called, "the test reached no decomposition; mark it kernel_only"


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def no_cached_graphs():
    """torch's caches do not know when one of our meta kernels has changed."""
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield
