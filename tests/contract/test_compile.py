"""Every operator under torch.compile with Inductor."""

import contextlib

import pytest
import torch
from torch import tensor as t

from tests.support.helpers import (
    LOOPS_CAN_WRITE,
    assert_same_bits,
    name_of,
    random_values,
    slow,
    tensors_in,
)
from tests.support.opinfos import each_op, each_op_where

pytestmark = pytest.mark.usefixtures("no_cached_graphs")

DROP = {"out_of_range": "drop"}
PORTABLE_AND_SLOW = [pytest.mark.portable, pytest.mark.slow]


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, **options)


@each_op
@pytest.mark.parametrize(
    ("mode", "dynamic"),
    [
        slow(contextlib.nullcontext, False, id="static-default"),
        pytest.param(contextlib.nullcontext, True, id="dynamic-default", marks=PORTABLE_AND_SLOW),
        slow(torch.inference_mode, False, id="static-inference"),
        slow(torch.inference_mode, True, id="dynamic-inference"),
    ],
)
def test_compiled_matches_reference(info, mode, dynamic):
    with mode():
        for ours, theirs in list(zip(info.samples(), info.samples(), strict=True))[:5]:
            torch.compiler.reset()
            assert_same_bits(
                ours.run(compiled(info.function, dynamic=dynamic)), theirs.run(info.reference)
            )


@each_op_where(lambda info: torch.uint16 in info.dtypes)
@pytest.mark.parametrize(
    "dtype",
    [torch.bfloat16, torch.float8_e5m2, torch.uint16, torch.cfloat],
    ids=name_of,
)
@pytest.mark.slow
def test_compiled_operator_keeps_the_bits(info, dtype):
    for layout, operator in (("contiguous", info.op), ("cropped", info.function)):
        function = compiled(lambda *args, operator=operator, **kwargs: operator(*args, **kwargs))
        ours, theirs = info.samples(dtype, layout)[0], info.samples(dtype, layout)[0]
        assert_same_bits(ours.run(function), theirs.run(info.reference))


@each_op_where(lambda info: info.differentiable)
@pytest.mark.slow
@pytest.mark.portable
def test_compiled_gradients_match_the_references(info):
    def gradients(operator):
        sample = info.samples(fill=random_values)[0]
        inputs = [x.requires_grad_() for x in tensors_in(sample.args) if x.is_floating_point()]
        outputs = [x for x in tensors_in(sample.run(operator)[0]) if x.is_floating_point()][:2]
        return torch.autograd.grad(outputs, inputs, [output.detach() for output in outputs])

    assert_same_bits(gradients(compiled(info.function, dynamic=True)), gradients(info.reference))


@each_op_where(lambda info: any(sample.kwargs == DROP for sample in info.samples()))
@pytest.mark.slow
def test_fused_slots_match_their_reference(info):
    def samples():
        return [x for x in info.samples(layout="cropped") if x.kwargs == DROP][::3]

    for ours, theirs in zip(samples(), samples(), strict=True):
        torch.compiler.reset()
        function = compiled(info.function, dynamic=True)
        assert_same_bits(ours.run(function), theirs.run(info.reference))


@pytest.mark.skipif(not LOOPS_CAN_WRITE, reason="this torch lets no loop body write a tensor")
@each_op_where(lambda info: info.writes and not info.traced_as)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2, torch.uint16], ids=name_of)
@pytest.mark.slow
def test_write_in_a_while_loop_matches_its_reference(info, dtype):
    def once(*args, **kwargs):
        def body(count):
            info.function(*args, **kwargs)
            return (count + 1,)

        torch.while_loop(lambda count: count < 1, body, (t(0),))

    def samples():
        return info.samples(dtype, "contiguous")[:3]

    for ours, theirs in zip(samples(), samples(), strict=True):
        torch.compiler.reset()
        with torch.no_grad():
            result = ours.run(compiled(once))
        assert_same_bits(result, theirs.run(info.reference))


@each_op
def test_traced_operator_matches_reference(info):
    """The quick form of `test_compiled_matches_reference`, without Inductor's C++ compiler."""
    function = compiled(info.function, dynamic=True, backend="aot_eager")
    assert_same_bits(info.samples()[0].run(function), info.samples()[0].run(info.reference))
