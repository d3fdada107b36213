"""Our hooks into the compiler leave other graphs alone, and fail safely if torch changes."""

import shutil

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.helpers import LOOPS_CAN_WRITE, ROOT, run_python
from torch_ext._compat import cache_key, loops

UNCACHED = {"TORCHINDUCTOR_FX_GRAPH_CACHE": 0, "TORCHINDUCTOR_AUTOGRAD_CACHE": 0}

# Makes the names in its arguments look gone to torch_ext alone, since torch still needs them.
HIDING = """
import builtins, sys, warnings
import torch

hidden, usual_import = set(sys.argv[1:]), builtins.__import__

def hide(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = (globals or {}).get("__name__", "").startswith("torch_ext")
    if is_ours and hidden.intersection(fromlist or ()):
        raise ImportError(f"cannot import from {name}")
    return usual_import(name, globals, locals, fromlist, level)

builtins.__import__ = hide
warnings.simplefilter("always")
import torch_ext
import torch.distributed.tensor

try:
    torch_ext.shard_range(torch.nested.nested_tensor([[1]], layout=torch.jagged), 0, 1)
except RuntimeError as refusal:
    warnings.warn(str(refusal))

def write(cache, index):
    torch_ext.array_write(cache[1], index, torch.tensor(5.0))
    return cache.tolist() if not torch.compiler.is_compiling() else None

print(write(torch.zeros(2, 2), torch.tensor(0)))
for size in (2, 3):
    cache = torch.zeros(2, 2, size)[1]
    try:
        torch.compile(write, fullgraph=True, dynamic=False)(cache, torch.tensor(1))
        print(cache[:, 1].tolist())
    except Exception as error:
        print("refused" if "torch_ext: its writes cannot be" in str(error) else error)
"""


@pytest.mark.parametrize(
    ("names", "outcome", "warnings"),
    [
        (["FunctionalTensorMode"], "refused", []),
        (["proxy_tensor"], "refused", []),
        (
            ["fallback_handler", "sympy_interp", "extract_kwargs", "register_sharding"],
            "[0.0, 5.0]",
            ["a copy of the array", "into a view go through", "no jagged tensors", "no DTensors"],
        ),
    ],
    ids=["functionalization", "tracer", "optional"],
)
@pytest.mark.slow
def test_lost_private_name_warns_once_or_refuses(names, outcome, warnings):
    finished = run_python("-c", HIDING, *names, **UNCACHED)
    assert finished.stdout.splitlines() == ["[[0.0, 0.0], [5.0, 0.0]]", outcome, outcome]
    said = [line for line in finished.stderr.splitlines() if "Warning: torch_ext: " in line]
    assert len(said) == len(warnings)
    assert all(any(warning in line for line in said) for warning in warnings)


@pytest.mark.slow
def test_compiling_stock_code_installs_nothing():
    program = """
import torch, torch_ext
from torch._inductor import ir, lowering, utils
torch.compile(torch.neg)(torch.ones(1))
ours = [op for op in lowering.lowerings if getattr(op, "namespace", None) == "ext"]
print(ours, ir.WhileLoop.create.__module__, utils.is_cudagraph_unsafe_fx_node.__module__)
"""
    printed = run_python("-c", program, **UNCACHED).stdout
    assert printed.strip() == "[] torch._inductor.ir torch._inductor.utils"


@pytest.mark.slow
def test_lowering_that_torch_provides_is_kept():
    program = """
import torch, torch_ext
from torch._inductor import compile_fx, lowering
twin = torch.ops.ext._array_write_functional.default
lowering.lowerings[twin] = theirs = lowering.fallback_handler(twin)
torch.compile(torch_ext.array_write)(torch.ones(2), torch.tensor(0), torch.tensor(0.0))
print(lowering.lowerings[twin] is theirs)
"""
    assert run_python("-c", program, **UNCACHED).stdout.strip() == "True"


@pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="this torch lets no loop body write a tensor")
@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.slow
def test_only_loops_that_hold_our_writes_are_patched(monkeypatch):
    def loop(write, array):
        def body(index):
            write(array, index, t(1.0))
            return (index + 1,)

        return torch.while_loop(lambda index: index < 2, body, (t(0),))

    patched = []
    monkeypatch.setattr(loops, "_record", lambda x, usual=loops._record: patched.append(usual(x)))
    for write in (torch_ext.array_write, lambda array, index, value: array.add_(value)):
        with torch.no_grad():
            torch.compile(loop, fullgraph=True)(write, torch.zeros(2))
        assert len(patched) == 1


@pytest.mark.slow
def test_changed_source_misses_the_compile_caches(tmp_path):
    program = """
import torch, torch_ext
function = torch.compile(lambda ids: torch_ext.shard_range(ids + 1, 0, 2)[0], fullgraph=True)
print(function(torch.tensor([0, 5])).tolist())
"""
    shutil.copytree(ROOT / "torch_ext", tmp_path / "torch_ext")
    (tmp_path / "csrc").symlink_to(ROOT / "csrc")
    options = {"cwd": tmp_path, "TORCHINDUCTOR_FX_GRAPH_CACHE": 1}
    assert run_python("-c", program, **options).stdout.strip() == "[1, 0]"
    decomposition = tmp_path / "torch_ext/ops/shard.py"
    decomposition.write_text(decomposition.read_text().replace("foreign, fill)", "foreign, -77)"))
    assert run_python("-c", program, **options).stdout.strip() == "[1, -77]"


def test_tag_that_the_user_sets_later_is_kept_beside_ours():
    with torch.compiler.config.patch(cache_key_tag="mine"):
        for _ in range(2):
            torch.compiler.reset()
            torch.compile(torch_ext.stack, backend="eager")([torch.ones(1)])
        assert torch.compiler.config.cache_key_tag == "mine" + cache_key.TAG
