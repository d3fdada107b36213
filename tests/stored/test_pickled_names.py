"""The names by which released versions pickled our functions and classes."""

import inspect
import pickle

import pytest
import torch

import torch_ext
from tests.support.helpers import run_python

RELEASED = {
    "collation": ["collate"],
    "ops.array": ["array_read", "array_read_rows", "array_write", "array_write_rows"],
    "ops.cat": ["cat"],
    "ops.gather": ["array_gather", "array_scatter"],
    "ops.padded_stack": ["stack_padded"],
    "ops.padding": ["row_ids", "to_packed", "to_padded"],
    "ops.range": ["range"],
    "ops.ranges": ["ranges"],
    "ops.route": ["shard_route"],
    "ops.shard": ["shard_bounds", "shard_index", "shard_range"],
    "ops.stack": ["stack"],
    "ops.unbind": ["unbind", "unbind_copy"],
    "tensor_array": ["TensorArray"],
    "tensor_array_module": ["TensorArrayModule"],
}


@pytest.mark.parametrize("module", RELEASED)
def test_name_loads_and_is_still_the_one_that_is_saved(module):
    for name in RELEASED[module]:
        public, saved = getattr(torch_ext, name), f"ctorch_ext.{module}\n{name}\n".encode()
        assert pickle.loads(saved + b".") is public
        assert pickle.dumps(public, 0).startswith(saved)
        assert name in inspect.getsource(public)


class Traced(torch.nn.Module):
    def forward(self, n):
        return torch_ext.range(n), torch_ext.ranges(0, n)[0]


def test_modules_load_in_a_process_that_has_not_imported_the_package(tmp_path):
    array = torch_ext.TensorArray.from_tensor(torch.ones(1, 2), 3)
    modules = [torch_ext.TensorArrayModule(array), torch.fx.symbolic_trace(Traced())]
    program = (
        "import sys, torch; owner, graph = torch.load(sys.argv[1], weights_only=False)\n"
        "print([x.tolist() for x in graph(2)], owner.array.stack().tolist())"
    )
    torch.save(modules, tmp_path / "modules.pt")
    printed = run_python("-c", program, tmp_path / "modules.pt").stdout
    assert printed == "[[0, 1], [0, 1]] [[1.0, 1.0]]\n"
