"""The arena of large CPU tensors: our outputs always, and all under `accelerate`."""

import collections
import gc
import io
import os
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torch_ext
from tests.acceleration.outcomes import assert_unchanged
from tests.support.helpers import ROOT, run_python, run_tool
from torch_ext import accelerate
from torch_ext._core.native import direct
from torch_ext.acceleration.cache import usage

MIB = 2**20


def output(mib):
    return torch_ext.range(int(mib * MIB) // 8)


def resident_mib():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize() / MIB


def stock(mib):
    return torch.ones(int(mib * MIB), dtype=torch.uint8)


def mappings():
    return len(Path("/proc/self/maps").read_text().splitlines())


@pytest.fixture(autouse=True)
def _empty_arena():
    gc.collect()
    output(8)  # starts the threads
    torch_ext.empty_cache()
    yield
    direct.set_cache_bound(direct.cache_bound_from_environment())


@pytest.fixture
def accelerated():
    with accelerate():
        yield


@pytest.fixture
def source(request):
    """Makes a large range, as one of our outputs or as a stock tensor under `accelerate`."""
    with accelerate(request.param == "stock"):
        yield output if request.param == "ours" else lambda mib: torch.arange(mib * MIB // 8)


each_source = pytest.mark.parametrize("source", ["ours", "stock"], indirect=True)


def test_freed_memory_is_split_and_merged():
    output(64)
    before = usage()
    halves = [output(30), output(30)]
    assert all(x.data_ptr() % 64 == 0 and x.untyped_storage().nbytes() == x.nbytes for x in halves)
    halves.clear()
    assert torch.equal(output(62), torch.arange(62 * MIB // 8))
    assert usage().reused - before.reused == usage().allocated - before.allocated == 122 * MIB


def test_stock_tensors_use_it_only_while_accelerated_and_from_128_kib():
    def live_bytes(mib):
        before, tensor = usage().live, stock(mib)
        taken = usage().live - before
        del tensor
        return taken

    with accelerate():
        assert live_bytes(0.12) == 0 and MIB / 8 <= live_bytes(0.125) < MIB / 7
    assert live_bytes(8) == 0


def test_tensors_outlive_each_switch():
    before, first = usage().live, stock(8)
    with accelerate():
        second = stock(8)
        first.resize_(9 * MIB)
    second.resize_(9 * MIB)
    with accelerate():
        assert first[: 8 * MIB].all() and second[: 8 * MIB].all()
        third = stock(8)
        del first, second
    assert third.all()
    del third
    assert usage().live == before


def test_step_of_any_size_is_kept_until_the_switch_and_can_be_reclaimed():
    with accelerate():
        for _ in range(2):
            before = usage()
            step = [torch.cat([stock(4)] * 2) for _ in range(50)]
            step.clear()
        assert usage().reused - before.reused > 0.98 * 600 * MIB
        lazy = Path("/proc/self/smaps_rollup").read_text().split("LazyFree:")[1].split()[0]
        assert usage().kept - int(lazy) * 1024 < 280 * MIB < usage().kept
    assert usage().kept <= 256 * MIB


@pytest.mark.usefixtures("accelerated")
def test_no_more_is_held_than_was_in_use_at_once():
    """Each freed tensor is too small for the next, and a survivor keeps them from merging."""
    before, survivors = resident_mib(), []
    for mib in range(20, 60, 2):
        temporary = stock(mib)
        survivors.append(stock(mib)[: MIB // 4].clone())
        del temporary
    assert resident_mib() - before < 1.1 * 2 * 58 + 2 * len(survivors)


@pytest.mark.usefixtures("accelerated")
def test_many_tensors_take_few_mappings():
    before = mappings()
    kept = [torch.empty(5 * MIB, dtype=torch.uint8) for _ in range(1000)][::2]
    assert mappings() - before < 30 and len(kept) == 500


@pytest.mark.slow
@pytest.mark.usefixtures("accelerated")
def test_memory_is_flat_over_10000_steps_of_changing_sizes():
    sizes, recent, readings = random.Random(0), collections.deque(maxlen=16), []
    for step in range(10_000):
        x = torch.ones(sizes.randint(64, 2048), 256)
        recent.append(torch.cat([x, x * 2])[: sizes.randint(64, 2048)].clone())
        if step % 1000 == 999:
            readings.append((resident_mib(), mappings()))
    resident, mapped = zip(*readings, strict=True)
    assert max(resident) - resident[0] < 10 and max(mapped) - mapped[0] < 5


def test_onednn_frees_blocks_of_both_kinds_across_switches():
    convolution, images = torch.nn.Conv2d(16, 32, 3), torch.rand(8, 16, 64, 64, requires_grad=True)
    assert_unchanged(convolution, images)
    made_before, before = images.detach().to_mkldnn(), usage().live
    with accelerate():
        large, small = images.detach().to_mkldnn(), torch.ones(2).to_mkldnn()
        assert usage().live > before and torch.equal(made_before.to_dense(), large.to_dense())
        del made_before
    del large, small
    assert usage().live == before


@pytest.mark.slow
@pytest.mark.usefixtures("accelerated")
def test_buffers_of_compiled_code_are_reused():
    function, x = (
        torch.compile(lambda x: (x @ x.T).relu() @ x),
        torch.randint(3, (512, 512)).float(),
    )
    function(x)
    before = usage()
    assert torch.equal(function(x), (x @ x.T).relu() @ x)
    assert usage().reused - before.reused >= 2 * MIB


def test_output_is_not_reused_while_a_view_or_an_array_holds_it():
    view, array = output(8)[5:], output(8).numpy()
    others = [torch_ext.range(0, -MIB, -1) for _ in range(2)]
    assert view[0] == array[5] == -others[0][5] == 5


@pytest.mark.parametrize("join", [torch_ext.stack, torch_ext.cat])
def test_empty_out_gets_a_freed_output(join):
    parts = [torch.arange(MIB)] * 2
    output(16)
    before, out = usage().reused, torch.empty(0, dtype=torch.int64)
    join(parts, out=out)
    assert usage().reused - before == 16 * MIB and torch.equal(out.flatten(), torch.cat(parts))


def test_empty_view_as_out_keeps_what_its_base_holds():
    base = torch.arange(4)
    out = torch_ext.stack([torch.zeros(MIB, dtype=torch.int64)], out=base[4:])
    assert base.tolist() == [0, 1, 2, 3] and not out.any()


@each_source
def test_at_most_the_bound_is_kept_and_nothing_once_emptied(source):
    direct.set_cache_bound(64 * MIB)
    before = resident_mib()
    outputs = [source(mib) for mib in (100, 8, 12, 16, 20, 24, 28, 8, 8)]
    assert resident_mib() - before > 200
    outputs.clear()
    assert 20 < resident_mib() - before < 66
    torch_ext.empty_cache()
    assert resident_mib() - before < 2


@each_source
def test_tensor_is_like_any_other(source):
    expected = torch.arange(MIB)
    assert torch.equal(source(8).resize_(3 * MIB)[:MIB], expected)
    shared = source(8).share_memory_()
    assert shared.is_shared() and torch.equal(shared, expected)
    original = source(8)
    lazy = torch._lazy_clone(original)
    original.zero_()
    assert torch.equal(lazy, expected)
    torch.save(source(8), file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), expected)


@each_source
def test_profiler_sees_each_allocation_and_release(source):
    with torch.profiler.profile(profile_memory=True) as profile:
        for _ in range(2):
            source(8)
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
@each_source
def test_forked_child_keeps_live_tensors_and_drops_what_is_free(source):
    live = source(8)
    source(8)
    if (child := os.fork()) == 0:
        try:
            torch.set_num_threads(1)
            is_right = not direct.empty_cache() and torch.equal(live, source(8))
            os._exit(0 if is_right and direct.empty_cache() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and direct.empty_cache()


@pytest.mark.slow
def test_blocks_never_overlap_under_thread_sanitizer(tmp_path):
    sources = ROOT / "tests/acceleration/arena_threads.cpp", ROOT / "csrc/memory/arena.cpp"
    flags = "-std=c++20", "-O1", "-g1", "-pthread", "-fsanitize=thread", f"-I{ROOT / 'csrc'}"
    run_tool("g++", *flags, *sources, "-o", tmp_path / "threads")
    assert run_tool(tmp_path / "threads").stdout == "80000 blocks checked\n"


CAPPED = """
import resource, sys, numpy, torch, torch_ext
from torch_ext.acceleration.cache import usage
torch_ext.accelerate(sys.argv[1] == "on")
torch_ext.range(10**5)  # starts the threads
torch_ext.empty_cache()
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
torch_ext.range(17 << 20)  # which is kept, since there is no cap yet
resource.setrlimit(resource.RLIMIT_AS, (mapped + (300 << 20),) * 2)
wide = torch.zeros(1).expand(2, 25 << 20)
stack = lambda x: torch_ext.stack([x])
for needs_200_mib in (torch_ext.unbind_copy, stack, torch.clone, numpy.array):
    assert needs_200_mib(wide)[0].sum() == 0
    torch_ext.range(17 << 20)
    assert usage().mapped == 0
try:
    torch.empty(400 << 20, dtype=torch.uint8)
except RuntimeError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["off", "on"])
def test_nothing_is_kept_under_a_cap_on_address_space(mode):
    printed = run_python("-c", CAPPED, mode, MALLOC_ARENA_MAX="1").stdout
    assert "DefaultCPUAllocator: can't allocate memory" in printed


def test_size_that_cannot_be_allocated_gets_stocks_error():
    for size in (2**45, 2**62):
        assert_unchanged(torch.empty, size, dtype=torch.uint8)


@pytest.mark.parametrize(("text", "mib"), [("", None), ("0", 0), ("1024", 1024)])
@each_source
def test_setting_gives_the_bound(monkeypatch, source, text, mib):
    monkeypatch.setenv("TORCH_EXT_POOL_MB", text)
    direct.set_cache_bound(bound := direct.cache_bound_from_environment())
    source(8)
    assert bound == (mib and mib * MIB) and direct.empty_cache() == (mib != 0)


@pytest.mark.parametrize("text", ["-1", "1.5", "1GB", " 1", str(2**30 + 1), str(2**64)])
def test_bad_setting_is_refused(monkeypatch, text):
    monkeypatch.setenv("TORCH_EXT_POOL_MB", text)
    with pytest.raises(ValueError, match=f"TORCH_EXT_POOL_MB is '{text}'; it must be a whole"):
        direct.cache_bound_from_environment()
