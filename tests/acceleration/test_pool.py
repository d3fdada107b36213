"""The pool of large freed outputs."""

import io
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_ext
from tests.support.helpers import run_python
from torch_ext._core.native import direct

MIB = 2**20


def output(mib):
    return torch_ext.range(int(mib * MIB) // 8)


def resident_mib():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize() / MIB


@pytest.fixture(autouse=True)
def _empty_pool_of_64_mib():
    torch_ext.empty_cache()
    direct.set_pool_bound(64 * MIB)
    yield
    direct.set_pool_bound(direct.pool_bound_from_environment())


@pytest.mark.parametrize(
    ("mib", "reused"), [(16, True), (17.5, True), (14, True), (19, False), (8, False)]
)
def test_freed_output_serves_one_of_about_its_size(mib, reused):
    address = output(16).data_ptr()
    later = output(mib)
    assert (later.data_ptr() == address) == reused and later.data_ptr() % 64 == 0
    assert later.untyped_storage().nbytes() == later.nbytes
    assert torch.equal(later, torch.arange(len(later)))


def test_output_is_not_reused_while_a_view_or_an_array_holds_it():
    view, array = output(8)[5:], output(8).numpy()
    others = [torch_ext.range(0, -MIB, -1) for _ in range(2)]
    assert view[0] == array[5] == -others[0][5] == 5


@pytest.mark.parametrize("join", [torch_ext.stack, torch_ext.cat])
def test_empty_out_gets_a_freed_output(join):
    parts = [torch.arange(MIB)] * 2
    address, out = output(16).data_ptr(), torch.empty(0, dtype=torch.int64)
    join(parts, out=out)
    assert out.data_ptr() == address and torch.equal(out.flatten(), torch.cat(parts))


def test_empty_view_as_out_keeps_what_its_base_holds():
    base = torch.arange(4)
    out = torch_ext.stack([torch.zeros(MIB, dtype=torch.int64)], out=base[4:])
    assert base.tolist() == [0, 1, 2, 3] and not out.any()


def test_pool_keeps_at_most_its_bound_and_nothing_once_emptied():
    output(8)  # starts the threads
    torch_ext.empty_cache()
    before = resident_mib()
    outputs = [output(mib) for mib in (100, 8, 12, 16, 20, 24, 28, 8, 8)]
    assert resident_mib() - before > 200
    outputs.clear()
    assert 20 < resident_mib() - before < 66
    torch_ext.empty_cache()
    assert resident_mib() - before < 2


def test_pooled_output_is_like_any_tensor():
    expected = torch.arange(MIB)
    assert torch.equal(output(8).resize_(3 * MIB)[:MIB], expected)
    shared = output(8).share_memory_()
    assert shared.is_shared() and torch.equal(shared, expected)
    original = output(8)
    lazy = torch._lazy_clone(original)
    original.zero_()
    assert torch.equal(lazy, expected)
    torch.save(output(8), file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), expected)


def test_profiler_sees_each_allocation_and_release():
    with torch.profiler.profile(profile_memory=True) as profile:
        for _ in range(2):
            output(8)
    events = profile.profiler.kineto_results.events()
    sizes = [each.nbytes() for each in events if abs(each.nbytes()) > MIB]
    assert sizes == [8 * MIB, -8 * MIB] * 2


def test_threads_never_share_a_block():
    def work(start):
        ranges = (torch_ext.range(start, start + MIB // 2) for _ in range(40))
        return all(each[0] == start and each[-1] == start + len(each) - 1 for each in ranges)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_keeps_live_outputs_and_starts_with_an_empty_pool():
    live = output(8)
    output(8)
    if (child := os.fork()) == 0:
        try:
            torch.set_num_threads(1)
            is_right = not direct.empty_pool() and torch.equal(live, output(8))
            os._exit(0 if is_right and direct.empty_pool() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and direct.empty_pool()


GIVES_WAY = """
import resource, torch, torch_ext
torch_ext.range(10**5)  # starts the threads
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (300 << 20),) * 2)
wide = torch.zeros(1).expand(2, 25 << 20)
for needs_200_mib in (torch_ext.unbind_copy, lambda x: torch_ext.stack([x])):
    torch_ext.empty_cache()
    torch_ext.range(17 << 20)  # leaves 153 MiB mapped
    assert needs_200_mib(wide)[0].sum() == 0
"""


@pytest.mark.slow
def test_pool_gives_way_when_memory_runs_out():
    run_python("-c", GIVES_WAY, MALLOC_ARENA_MAX="1")


@pytest.mark.parametrize(("text", "mib"), [("", 256), ("0", 0), ("1024", 1024)])
def test_setting_gives_the_bound(monkeypatch, text, mib):
    monkeypatch.setenv("TORCH_EXT_POOL_MB", text)
    direct.set_pool_bound(bound := direct.pool_bound_from_environment())
    output(8)
    assert bound == mib * MIB and direct.empty_pool() == (mib > 0)


@pytest.mark.parametrize("text", ["-1", "1.5", "1GB", " 1", str(2**30 + 1), str(2**64)])
def test_bad_setting_is_refused(monkeypatch, text):
    monkeypatch.setenv("TORCH_EXT_POOL_MB", text)
    with pytest.raises(ValueError, match=f"TORCH_EXT_POOL_MB is '{text}'; it must be a whole"):
        direct.pool_bound_from_environment()
