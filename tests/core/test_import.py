"""Importing the package is light, works in any order, and can be repeated."""

import builtins
import shutil

import pytest

from tests.support.helpers import ROOT, run_python, slow

EAGER_USE = """
import sys, torch
before = set(sys.modules)
import torch_ext

ids = torch.tensor([1, 7])
torch_ext.stack([ids, ids], axis=1), torch.ops.ext.cat([ids]), torch_ext.range(0.5, ids[1])
torch_ext.shard_index(ids, ids[1] + 1, 2, 1), torch_ext.shard_bounds(10, 4, 1)
torch_ext.collate([{"ids": ids}, {"ids": ids[:1]}], pad=0)
for capacity in (4, None):
    array = torch_ext.TensorArray((2,), capacity=capacity, dtype=ids.dtype)
    array.extend([ids, ids]), array.append(ids), array.pop(), array.stack(), len(array)
added = {name.partition(".")[0]: name for name in set(sys.modules) - before}
print(*(name for top, name in added.items() if top != "torch_ext" and not top.startswith("_sysc")
        and top not in sys.stdlib_module_names))
"""


def test_eager_use_imports_nothing_that_torch_has_not():
    assert run_python("-c", EAGER_USE).stdout.split() == []


INTEGRATIONS = """
import torch
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
ids = DTensor.from_local(torch.tensor([[1, 7]]), init_device_mesh("cpu", (1,)), [Shard(1)])
assert torch_ext.stack([ids, ids]).placements == (Shard(2),)
assert torch_ext.array_read(ids, torch.tensor(0)).placements == (Shard(0),)
torch.distributed.destroy_process_group()

jagged = torch.nested.nested_tensor([[1], [7, 8]], layout=torch.jagged)
assert torch_ext.shard_index(jagged, 10, 2, 1).values().tolist() == [-1, 2, 3]

def step(array, flag):
    return torch.cond(flag, lambda a: a.buffer + 1, lambda a: a.buffer - 1, (array,))

array = torch_ext.TensorArray((), capacity=2)
compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
assert compiled(array, torch.tensor(True)).tolist() == [1, 1]
"""


@pytest.mark.parametrize(
    "imports",
    [
        "torch_ext",
        slow("torch.distributed.tensor, torch._dynamo, torch_ext"),
        # These reach DTensor while they are themselves half imported.
        slow("torch_ext, torch._dynamo"),
        slow("torch_ext, torch.distributed.fsdp"),
        slow("torch_ext, torch.distributed.checkpoint"),
        slow("torch_ext, torch.distributed.tensor.experimental"),
    ],
)
@pytest.mark.slow
def test_integrations_work_in_either_order(imports):
    assert "torch_ext: " not in run_python("-c", f"import {imports}{INTEGRATIONS}").stderr


@pytest.mark.slow
def test_asking_whether_dtensor_exists_does_not_use_up_the_wait():
    ask = "import torch_ext, importlib.util; importlib.util.find_spec('torch.distributed.tensor')"
    run_python("-c", ask + INTEGRATIONS.partition("jagged")[0])


def test_star_import_hides_no_builtin():
    names = {}
    exec("from torch_ext import *", names)
    assert "stack" in names and not names.keys() & vars(builtins).keys()


@pytest.mark.slow
def test_import_leaves_other_finders_and_their_loaders_working():
    program = """
import importlib.machinery, sys, torch

class OldFinder:
    def find_module(self, name, path=None):
        return None

class OneLoaderForAll(importlib.machinery.SourceFileLoader):
    def get_filename(self, name):
        return paths[name]

    def find_spec(self, name, path=None, target=None):
        if name.startswith("torch.distributed.tensor"):
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            paths[name], spec.loader = spec.origin, self
            return spec

paths, loader = {}, OneLoaderForAll("", "")
sys.meta_path[:0] = [OldFinder(), loader]
import torch_ext
assert torch.compiler.config.cache_key_tag == ""
"""
    check = (
        "assert torch.distributed.tensor.__loader__ is loader and 'exec_module' not in vars(loader)"
    )
    run_python("-c", program + INTEGRATIONS.partition("jagged")[0] + check)


AGAIN = """
import pathlib, pickle, sys, torch, torch_ext

def forget(prefix):
    for name in [name for name in sys.modules if name.startswith(prefix)]:
        del sys.modules[name]

first, array = torch_ext, torch_ext.TensorArray((), capacity=1)
"""


def test_importing_again_gives_the_first_modules():
    program = """
import importlib
for again in (lambda: forget("torch_ext"), lambda: sys.modules.pop("torch_ext"),
              lambda: importlib.reload(torch_ext), lambda: forget("torch_ext")):
    again()
    import torch_ext, torch_ext.ops.joining.stack
    assert type(pickle.loads(pickle.dumps(array))) is torch_ext.TensorArray is first.TensorArray
    assert torch_ext.ops.joining.stack.stack([torch.ones(1, device="meta")]).shape == (1, 1)
"""
    run_python("-c", AGAIN + program)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("forget('torch')", "torch was taken out of sys.modules"),
        ("pathlib.Path(first.__file__).touch()", "its files have changed"),
        ("sys.path.insert(0, sys.argv[1])", "another copy of it has registered its operators"),
    ],
    ids=["torch", "upgrade", "copy"],
)
@pytest.mark.slow
def test_import_that_cannot_be_repeated_says_to_restart(change, reason, tmp_path):
    shutil.copytree(ROOT / "torch_ext", tmp_path / "torch_ext")
    (tmp_path / "csrc").symlink_to(ROOT / "csrc")
    program = f"{AGAIN}forget('torch_ext'); {change}; import torch_ext"
    finished = run_python("-c", program, ROOT, cwd=tmp_path, check=False)
    assert finished.stderr.endswith(f"imported again, because {reason}. Restart Python.\n")


def test_import_that_failed_can_be_tried_again():
    program = """
import os, sys, pytest
for name, bad in (("TORCH_EXT_NATIVE", "no"), ("TORCH_EXT_POOL_MB", "-1")):
    os.environ[name] = bad
    with pytest.raises(ValueError, match=f"^torch_ext: {name} is '{bad}'; it must be"):
        import torch_ext
    del os.environ[name]
import torch_ext
print(torch_ext.range(2))
"""
    assert run_python("-c", program).stdout == "tensor([0, 1])\n"
