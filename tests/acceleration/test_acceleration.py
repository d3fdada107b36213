"""With `accelerate` on, stock calls end exactly as with it off, and the counts show who served."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import tensor as t

from tests.acceleration.outcomes import assert_unchanged, served
from tests.support.helpers import ROOT, make, run_python
from torch_ext import accelerate


def test_channels_last_inputs_with_dims_of_size_one():
    for shape in itertools.product((1, 3), repeat=4):
        for x in (make(shape, layout="channels_last"), make(shape[1:], layout="channels_last")):
            for join, dim in itertools.product((torch.stack, torch.cat), range(5)):
                assert_unchanged(join, [x, x], dim)


def test_unusual_tensors_are_left_to_stock():
    class Subclass(torch.Tensor):
        pass

    shrunk = torch.ones(2, 3)
    shrunk.untyped_storage().resize_(0)
    odd_bools = t([[2, 0], [7, 1]], dtype=torch.uint8).view(torch.bool)
    for x in (odd_bools, torch.ones(2, 3).as_subclass(Subclass), torch.ones([2] + [1] * 70)):
        assert_unchanged(lambda y: [torch.stack([y.mT] * 2), y.mT.contiguous()], x)
    assert_unchanged(torch.index_select, shrunk, 0, t([0]))


def test_setting_is_restored_and_counts_only_while_on():
    def calls_and_bytes():
        before = accelerate.counts()["cat"]
        torch.cat([t([1]), t([2, 3])])
        torch.cat([t([1]), t([2.0])])
        return [new - old for old, new in zip(before, accelerate.counts()["cat"], strict=True)]

    with accelerate():
        with accelerate(False):
            assert calls_and_bytes() == [0] * 4
        assert calls_and_bytes() == [1, 24, 1, 8]
    assert calls_and_bytes() == [0] * 4
    with pytest.raises(RuntimeError, match=r"accelerate: enabled is .*; it must be a bool"):
        accelerate(0)


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_modes(mode):
    x = make((3, 4)).nan_to_num()
    with mode():
        assert_unchanged(
            lambda: [torch.stack([x, x.bfloat16()]), torch.cat([x.T] * 2), x.T.flatten()]
        )


def rearrange(x, index):
    return torch.stack([torch.cat([x, x.index_select(0, index)]).T.contiguous()] * 2, 1)


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(
            lambda f: torch.jit.script(f),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="needs TorchScript"),
        ),
        lambda f: lambda x, index: torch.vmap(f, (0, None))(x[None], index),
        lambda f: torch.compile(f, backend="aot_eager", fullgraph=True),
        pytest.param(lambda f: torch.compile(f, fullgraph=True), marks=pytest.mark.slow),
    ],
    ids=["script", "vmap", "aot_eager", "inductor"],
)
def test_transformed_code_matches_eager(wrap):
    args = torch.rand(3, 4), t([2, 0])
    with accelerate():
        result = wrap(rearrange)(*args)
    assert torch.equal(result.squeeze(0), rearrange(*args))


def test_threads_while_another_switches_it():
    args, stop = (torch.rand(300, 200), t([2, 0])), threading.Event()
    expected, before = rearrange(*args), served("cat")

    def work(_):
        return all(torch.equal(rearrange(*args), expected) for _ in range(200))

    def switch():
        for enabled in itertools.cycle((True, False)):
            accelerate(enabled)
            if stop.wait(1e-4):
                return

    with accelerate(False), ThreadPoolExecutor(4) as threads:
        threads.submit(switch)
        try:
            assert all(threads.map(work, range(3)))
        finally:
            stop.set()
    assert 0 < served("cat") - before < 600


SCRIPT = """
import sys, torch, torch_ext, neighbour
def start(_): torch_ext.accelerate()
def collate(rows):
    return torch.stack(rows), torch_ext.accelerate.counts()["stack"].served_calls
if __name__ == "__main__":
    rows = torch.arange(4).view(2, 2)
    for context, init in (("fork", None), ("spawn", start)):
        options = dict(num_workers=1, multiprocessing_context=context, worker_init_fn=init)
        ((batch, served),) = torch.utils.data.DataLoader(rows, 2, collate_fn=collate, **options)
        assert torch.equal(batch, rows) and served == 1
    torch.zeros(2**18)
    torch.cat([torch.zeros(2**18)] * 3)
    print(sys.argv[1:])
    sys.exit(7)
"""


@pytest.mark.slow
def test_run_passes_on_arguments_and_status_and_serves_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    command = "-m", "torch_ext", "run", tmp_path / "script.py", "--help", "--", "a b"
    finished = run_python(*command, check=False, PYTHONPATH=ROOT)
    assert (finished.returncode, finished.stdout) == (7, "['--help', '--', 'a b']\n"), (
        finished.stderr
    )
    assert "Overriding" not in finished.stderr
    rows = [line.split() for line in finished.stderr.splitlines() if line.startswith("cat ")]
    assert rows == [["cat", "1", "3.0", "0", "0.0"]]
    assert "Large tensors took 5.0 MiB, of which 1.0 MiB were reused" in finished.stderr


OVERRIDDEN = """
import warnings, torch, torch_ext
library = torch.library.Library("aten", "IMPL")
library.impl("index_select", lambda *args: torch.tensor(42), "CPU")
with warnings.catch_warnings():
    warnings.simplefilter("error")
    torch_ext.accelerate()
assert torch.ones(2).index_select(0, torch.tensor([0])) == 42
torch.cat([torch.ones(2)])
assert torch_ext.accelerate.counts()["cat"].served_calls == 1
"""


@pytest.mark.slow
def test_kernel_of_another_library_stays():
    run_python("-c", OVERRIDDEN)
