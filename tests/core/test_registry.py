"""The registry holds every operator, and is all that the integrations know of them."""

import re

import pytest
import torch

import torch_ext
from tests.support.helpers import ROOT, run_python
from torch_ext._compiler.functionalization import VARIANTS
from torch_ext._core.registry import OPERATORS, Kind

# A family that only fills the registry. It must be there before the integrations are imported.
NEW_FAMILY = """
import importlib.abc, sys, torch

def add_family():
    from torch_ext._core.registry import register

    torch.library.define("ext::halves", "(Tensor whole) -> Tensor[]")
    torch.library.impl("ext::halves", "AutogradNestedTensor", torch.library.fallthrough_kernel)
    register(
        torch.ops.ext.halves.default,
        check=lambda whole: torch._check(not whole.is_nested, lambda: "ext::halves: nested"),
        meta=lambda whole: [whole.new_empty(len(whole) // 2) for _ in "ab"],
        decomposition=lambda whole: [half + 0 for half in whole.chunk(2)],
        fuses=lambda node, ask_consumers: True,
        vmap=lambda info, dims, whole: (list(whole.chunk(2, 1)), 0),
    )

class BeforeIntegrations(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *others):
        if name == "torch_ext._integrations":
            add_family()

sys.meta_path.insert(0, BeforeIntegrations())
import torch_ext

op, whole = torch.ops.ext.halves.default, torch.arange(2)
print(op(whole.to("meta"))[0].shape, op in torch_ext.decompositions())
print(op.redispatch(torch.DispatchKeySet(torch.DispatchKey.XPU), whole))
print(torch.compile(op, fullgraph=True)(whole))  # it has no kernel, so it must be fused
print(torch.vmap(op)(whole[None])[1])
try:
    op(torch.nested.nested_tensor([whole], layout=torch.jagged))
except RuntimeError as error:
    print(error)
"""


def test_registry_holds_every_operator_of_the_dispatcher():
    known = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("ext::")}
    retired = {"ext::_checked_index"}
    assert {
        op.name() for op in (*OPERATORS, *(variant.op for variant in VARIANTS))
    } == known - retired


def test_kind_follows_from_the_schema():
    ext = torch.ops.ext
    ops = (ext.unbind_copy.default, ext.unbind.default, ext.array_write.default, ext.stack.out)
    assert [OPERATORS[op].kind for op in ops] == [
        Kind.FUNCTION,
        Kind.VIEW,
        Kind.WRITE,
        Kind.OUT_VARIANT,
    ]


def test_integrations_and_hooks_name_no_operator():
    names = "|".join({op._opname for op in OPERATORS})
    folders = (ROOT / "torch_ext/_integrations", ROOT / "torch_ext/_compiler")
    code = "".join(path.read_text() for folder in folders for path in folder.rglob("*.py"))
    assert code and re.findall(rf"(?:\b_?ext\.|ext::)(?:{names})\b", code) == []


@pytest.mark.slow
def test_one_registration_reaches_every_integration():
    assert run_python("-c", NEW_FAMILY).stdout.splitlines() == [
        "torch.Size([1]) True",
        "[tensor([0]), tensor([1])]",
        "[tensor([0]), tensor([1])]",
        "tensor([[1]])",
        "ext::halves: nested",
    ]


def test_version_is_reported():
    first_line = run_python("-m", "torch_ext").stdout.splitlines()[0]
    assert first_line.split() == ["torch_ext", torch_ext.__version__]
    assert re.fullmatch(r"\d+\.\d+\.\d+", torch_ext.__version__)
