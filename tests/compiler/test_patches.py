"""Our hooks into the compiler leave other graphs alone, and fail safely if torch changes."""

import dataclasses
import re
import shutil

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.support.helpers import LOOPS_CAN_WRITE, ROOT, run_python
from torch_ext._compiler import cache_key, patch_table
from torch_ext._compiler.patches import while_loop
from torch_ext._core import private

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


# Follows HIDING's hook, and prints which ways of compiling a write are refused.
EACH_COMPILER = """
class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, index):
        torch_ext.array_write(self.count, index, self.count[0] + 1, out_of_range="drop")
        return self.count + 0

def loop(index):
    def body(step):
        counter(index)
        return (step + 1,)
    return torch.while_loop(lambda step: step < 1, body, (index * 0,))[0]

def package(index):
    program = torch.export.export(Counter(), (index,))
    path = torch._inductor.aoti_compile_and_package(program)
    return torch._inductor.aoti_load_package(path)(index)

counter = Counter()
for name, run in {
    "aot_eager": torch.compile(Counter(), backend="aot_eager"),
    "inductor": torch.compile(Counter()),
    "loop": torch.compile(loop, fullgraph=True),
    "cpp_wrapper": torch.compile(Counter(), options={"cpp_wrapper": True}),
    "package": package,
}.items():
    torch.compiler.reset()
    try:
        with torch.no_grad():
            assert run(torch.tensor(0)) == 1
    except Exception as error:
        assert "has changed a private API" in str(error), error
        print(name)
"""


@pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="this torch lets no loop body write a tensor")
@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("post_grad", ["inductor", "loop", "cpp_wrapper", "package"]),
        ("ir", ["loop"] * patch_table.WHILE_LOOP.is_needed),
        ("UniformValueConstantFolder", ["package"] * patch_table.WRITTEN_BUFFERS.is_needed),
        (
            "CppWrapperCpu",
            ["cpp_wrapper"] * patch_table.LIST_OF_ONE.is_needed
            + ["package"] * patch_table.CHECKED_CALLS.is_needed,
        ),
    ],
)
@pytest.mark.slow
def test_lost_patch_refuses_just_the_graphs_that_could_be_wrong(name, refused):
    program = HIDING.partition("import torch.distributed")[0] + EACH_COMPILER
    assert run_python("-c", program, name, **UNCACHED).stdout.split() == refused


@pytest.mark.parametrize("guard", [private.or_warn, private.or_raise])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda: None + 1, TypeError),
        (lambda: torch_ext.cat(), TypeError),
        (lambda: len(1, 2), TypeError),
        (lambda: None.shape, AttributeError),
        (lambda: while_loop.misspelt, AttributeError),
    ],
)
def test_our_own_fault_is_not_blamed_on_torch(guard, fault, kind):
    with pytest.raises(kind), guard("it cannot go on"):
        fault()


@pytest.mark.parametrize("change", [lambda: torch.fx.gone, lambda: torch.fx.Tracer(gone=1)])
def test_name_or_argument_that_is_gone_is_blamed_on_torch(change):
    with pytest.raises(RuntimeError, match="has changed a private API"), private.or_raise("no"):
        change()


@pytest.mark.slow
def test_compiling_stock_code_installs_nothing():
    program = """
import torch, torch_ext
from torch._inductor import ir, lowering, utils
from torch._inductor.fx_passes import post_grad
torch_ext.stack([torch.ones(1, device="meta")])
torch.compile(torch.neg)(torch.ones(1))
ours = [op for op in lowering.lowerings if getattr(op, "namespace", None) == "ext"]
print(ours, ir.WhileLoop.create.__module__, utils.is_cudagraph_unsafe_fx_node.__module__)
print(repr(torch.compiler.config.cache_key_tag), post_grad.reinplace_inplaceable_ops.__module__)
"""
    printed = run_python("-c", program, **UNCACHED).stdout
    assert printed.splitlines() == [
        "[] torch._inductor.ir torch._inductor.utils",
        "'' torch._inductor.fx_passes.reinplace",
    ]


def test_every_row_of_the_table_is_used_and_names_its_tests():
    rows = {name: x for name, x in vars(patch_table).items() if isinstance(x, patch_table.Patch)}
    code = "".join(path.read_text() for path in (ROOT / "torch_ext").rglob("*.py"))
    assert set(re.findall(r"\b([A-Z_]+)\.(?:installer|guard|is_needed)\b", code)) == set(rows)
    assert [x.tests for x in rows.values() if not (ROOT / "tests" / x.tests).is_file()] == []


@pytest.mark.parametrize(("fixed_in", "is_needed"), [(None, True), ("99.0", True), ("2.9", False)])
def test_patch_is_installed_only_on_a_torch_without_the_fix(fixed_in, is_needed):
    installed = []
    patch = dataclasses.replace(patch_table.LOOP_FUSION, fixed_in=fixed_in)
    patch.installer()(lambda: installed.append(True))()
    assert installed == [True] * is_needed


STOCK_CODE = r"""
import re, torch, torch_ext
from torch._inductor.utils import run_and_get_code

def mutate(cache, index, backup):
    backup[:] = cache[:]
    cache[index] = 1.0
    cache.copy_(cache.flip(0))
    return torch.stack(torch.linalg.qr(cache)).unbind()

def generated():
    for cpp_wrapper in (False, True):
        torch.compiler.reset()
        function = torch.compile(mutate, options={"cpp_wrapper": cpp_wrapper})
        _, code = run_and_get_code(function, torch.ones(4, 4), torch.tensor([1]), torch.ones(4, 4))
        yield re.sub(r"(#|//) .*", "", "".join(code))

before = list(generated())
torch.compile(torch_ext.array_write)(torch.ones(2), torch.tensor(0), torch.tensor(0.0))
print(torch._inductor.fx_passes.post_grad.reinplace_inplaceable_ops.__module__)
print(all(before), list(generated()) == before)
"""


@pytest.mark.slow
def test_patches_leave_the_code_of_a_stock_graph_as_it_was():
    printed = run_python("-c", STOCK_CODE, **UNCACHED).stdout
    assert printed.split() == ["torch_ext._compiler.writes.reinplacing", "True", "True"]


@pytest.mark.slow
def test_lowering_that_torch_provides_is_kept():
    program = """
import torch, torch_ext
from torch._inductor import compile_fx, lowering
variant = torch.ops.ext._array_write_functional.default
lowering.lowerings[variant] = theirs = lowering.fallback_handler(variant)
torch.compile(torch_ext.array_write)(torch.ones(2), torch.tensor(0), torch.tensor(0.0))
print(lowering.lowerings[variant] is theirs)
"""
    assert run_python("-c", program, **UNCACHED).stdout.strip() == "True"


@pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="this torch lets no loop body write a tensor")
@pytest.mark.skipif(not patch_table.WHILE_LOOP.is_needed, reason="this torch has the fix")
@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.slow
def test_only_loops_that_hold_our_writes_are_patched(monkeypatch):
    def loop(write, array):
        def body(index):
            write(array, index, t(1.0))
            return (index + 1,)

        return torch.while_loop(lambda index: index < 2, body, (t(0),))

    patched = []
    monkeypatch.setattr(
        while_loop, "_record", lambda x, usual=while_loop._record: patched.append(usual(x))
    )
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
    decomposition = tmp_path / "torch_ext/ops/shards/shard.py"
    decomposition.write_text(decomposition.read_text().replace("foreign, fill)", "foreign, -77)"))
    assert run_python("-c", program, **options).stdout.strip() == "[1, -77]"


def test_tag_that_the_user_sets_later_is_kept_beside_ours():
    with torch.compiler.config.patch(cache_key_tag="mine"):
        for _ in range(2):
            torch.compiler.reset()
            torch.compile(torch_ext.stack, backend="eager")([torch.ones(1)])
        assert torch.compiler.config.cache_key_tag == "mine" + cache_key.TAG
