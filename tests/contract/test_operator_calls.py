"""`torch.ops.ext.*` takes the direct entries, and is otherwise PyTorch's boxed call."""

import sys
import types

import pytest
import torch
from torch import tensor as t
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.helpers import assert_same_bits, name_of
from tests.support.opinfos import OPS
from torch_ext._core import private
from torch_ext._core.native import direct
from torch_ext._integrations import operator_calls

pytestmark = pytest.mark.kernel_only

ext = torch.ops.ext
x = t([1, 2])


def boxed(op):
    return torch._C._jit_get_operation(op._qualified_op_name)[0]


def outcome(function, args, kwargs):
    try:
        return repr(function(*args, **kwargs))
    except (RuntimeError, IndexError, ValueError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("info", OPS, ids=name_of)
def test_packet_and_overload_have_an_entry_that_takes_every_argument_by_keyword(info):
    for op in (info.op, info.op.overloadpacket):
        assert type(op._op).__name__ == "OperatorCall"

    def refuse(*args, **kwargs):
        raise AssertionError("the call was boxed")

    packet = info.op.overloadpacket
    overloads = (getattr(packet, name) for name in packet.overloads())
    call = direct.operator_call(refuse, tuple(map(operator_calls._describe, overloads)))
    ours, theirs = (info.samples(layout="contiguous")[0] for _ in range(2))
    named = {sys.intern(name): value for name, value in ours.by_name(info.op).items()}
    torch.utils._pytree.tree_map_(
        lambda a, b: b.copy_(a) if torch.is_tensor(a) else b,
        (ours.args, ours.kwargs),
        (theirs.args, theirs.kwargs),
    )
    assert_same_bits(call(**named), boxed(packet)(*theirs.args, **theirs.kwargs))


@pytest.mark.parametrize(
    ("op", "args", "kwargs"),
    [
        (ext.stack, (), {}),
        (ext.stack, ([x], 0, x), {}),
        (ext.stack, ([x], 0), {"dim": 1}),
        (ext.stack, ([x],), {"axis": 1}),
        (ext.stack, ([x],), {"".join("dim"): 1}),
        (ext.stack, ([x],), {"out": None}),
        (ext.stack, ([x],), {"dtype": torch.half}),
        (ext.stack, ([x],), {"dtype": torch.half, "out": x}),
        (ext.stack, ([x], ...), {}),
        (ext.stack, ([x], 2**63), {}),
        (ext.stack, ([x], 2), {}),
        (ext.stack, (x,), {}),
        (ext.range, (0, 5, 1), {}),
        (ext.range, (t(0), t(5), t(1), torch.int32), {}),
        (ext.ranges, (0, x), {}),
        (ext.stack_padded, ([x],), {"dims": 0, "length": 3}),
        (ext.array_read, (x, t(0)), {"out_of_range": "clamp"}),
        (ext.array_gather, (x, x - 1), {"assume_unique": 1}),
    ],
)
def test_unusual_call_ends_as_the_boxed_call_does(op, args, kwargs):
    assert outcome(op, args, kwargs) == outcome(boxed(op), args, kwargs)


@pytest.mark.parametrize("base", [TorchFunctionMode, TorchDispatchMode])
def test_mode_sees_what_the_boxed_call_shows_it(base):
    seen = []

    def record(self, function, types, args=(), kwargs=None):
        seen.append((function, args, kwargs))
        return function(*args, **kwargs or {})

    mode = type("Recorder", (base,), {"__torch_function__": record, "__torch_dispatch__": record})
    bounds = t(0), t(5), t(1)
    for op, args in ((ext.stack, ([x] * 20,)), (ext.range, bounds)):
        with mode():
            op(*args)
            boxed(op)(*args)
        assert seen[-1][0] in (op, op.default) and repr(seen[-2]) == repr(seen[-1])


def test_profiler_records_the_operator_and_its_shapes():
    with torch.profiler.profile(record_shapes=True) as profile:
        ext.array_read(x, t([0]))
    (event,) = (each for each in profile.events() if each.name == "ext::array_read")
    assert event.input_shapes[:2] == [[2], [1]]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_torchscript_still_knows_the_operator():
    def pair(y):
        return torch.ops.ext.stack([y, y], 1)

    for compiled in (torch.jit.script(pair), torch.jit.trace(pair, x)):
        assert "ext::stack" in str(compiled.graph)
        assert compiled(x + 1).tolist() == [[2, 2], [3, 3]]


def test_operator_keeps_its_hash_and_attributes():
    before = boxed(ext.cat)
    packet = types.SimpleNamespace(_op=before, _qualified_op_name="ext::cat", overloads=lambda: [])
    operator_calls.use_direct_entries(packet)
    assert packet._op is not before and hash(packet._op) == hash(before)
    assert (packet._op.__name__, packet._op.__doc__) == (before.__name__, before.__doc__)


def test_missing_hook_gives_one_warning(monkeypatch):
    monkeypatch.setattr(private, "_warned", set())
    with pytest.warns(RuntimeWarning, match="calls of torch.ops.ext are slower") as caught:
        for _ in range(2):
            operator_calls.use_direct_entries(types.SimpleNamespace(overloads=lambda: []))
    assert len(caught) == 1
