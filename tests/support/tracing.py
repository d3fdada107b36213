"""The tracers behind one signature, and checks of the code that they give."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.support.helpers import slow

each_dynamism = pytest.mark.parametrize("dynamic", [slow(False), True], ids=["static", "dynamic"])


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def exported(function, *args, **options):
    class Module(torch.nn.Module):
        def forward(self, *args):
            return function(*args)

    return torch.export.export(Module(), args, **options)


def exported_with_any_sizes(function, *args, strict=False):
    """A named dim may take no guard."""
    shapes = tuple({0: torch.export.Dim(f"size{at}")} for at in range(len(args)))
    return exported(function, *args, dynamic_shapes={"args": shapes}, strict=strict).module()


TRACERS = {
    "compile": lambda function, *args: compiled(function, dynamic=True),
    "export": exported_with_any_sizes,
    "strict export": lambda function, *args: exported_with_any_sizes(function, *args, strict=True),
    "make_fx": lambda function, *args: make_fx(function, tracing_mode="symbolic")(*args),
    "jit.trace": lambda function, *args: torch.jit.trace(function, args),
    "symbolic_trace": lambda function, *args: torch.fx.symbolic_trace(function),
}
if not hasattr(torch.jit, "trace"):
    del TRACERS["jit.trace"]


def allocates_the_buffer(code):
    """For a buffer of 7 slots of 33."""
    lines = [line for line in code.splitlines() if "= empty_strided_cpu(" in line]
    return any("(7, 33" in line or "(231, )" in line for line in lines)


def assert_only_stock_operators(program):
    assert "torch.ops.ext" not in program.graph_module.print_readable(print_output=False)
