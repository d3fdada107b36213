"""The decompositions against the kernels, and as the kernels of devices that have none."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext
from tests.bad_inputs import bad_values, bad_without_data, refusal
from tests.helpers import LAYOUTS, assert_same_bits, assert_same_up_to_a_rounding, tensors_in
from tests.opinfos import OPS, name_of, with_lazy_bits
from tests.test_range import FINITE, INT64, REALS
from tests.without_kernels import without_a_kernel
from torch_ext._compat.writes import TWINS
from torch_ext._integrations import other_devices
from torch_ext.ops.support import range_lengths as lengths

ext = torch.ops.ext


def assert_matches_kernel(info, samples, key="XPU"):
    for ours, kernel in zip(samples(), samples(), strict=True):
        actual, expected = ours.run(without_a_kernel(info.op, key)), kernel.run(info.op)
        is_real_range = info.name.startswith("range") and ours.args[0].is_floating_point()
        (assert_same_up_to_a_rounding if is_real_range else assert_same_bits)(actual, expected)
        if info.returns_new_tensors:
            inputs = {x.untyped_storage()._cdata for x in tensors_in(ours.args)}
            for output in tensors_in(actual[0]):
                assert output.is_contiguous() and output.untyped_storage()._cdata not in inputs


@pytest.mark.parametrize(
    ("info", "dtype"), [(info, dtype) for info in OPS for dtype in info.dtypes], ids=name_of
)
def test_matches_the_kernel_in_every_layout(info, dtype):
    for layout in LAYOUTS:
        assert_matches_kernel(info, functools.partial(info.samples, dtype, layout))


@pytest.mark.parametrize("info", OPS, ids=name_of)
def test_honours_lazy_bits_on_every_device(info):
    for key, bit in zip(
        other_devices.DISPATCH_KEYS, [torch.conj, torch._neg_view] * 3, strict=False
    ):
        assert_matches_kernel(info, functools.partial(with_lazy_bits, info, "all", bit), key)


def test_table_has_every_operator_that_a_program_can_name():
    named = {info.op for info in OPS} - {ext.stack.out} | {ext._stack_into.default}
    named |= {ext._array_record.default, *(twin.op for twin in TWINS)}
    assert set(torch_ext.decompositions()) == named


def test_a_missing_registration_is_not_taken_for_a_decomposition():
    with pytest.raises(AssertionError, match="no decomposition registered for XLA"):
        without_a_kernel(ext.stack.default, "XLA")


def test_autocast_leaves_halves_alone():
    halves = [torch.ones(3).half()] * 2
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert torch_ext.decompositions()[ext.stack.default](halves).dtype == torch.half


def as_operator_calls(table):
    for function, args, kwargs in table:
        tensors = tensors_in((args, kwargs))
        if function is torch_ext.shard_bounds or function is torch_ext.unbind or "out" in kwargs:
            continue
        if any(x.requires_grad or x.is_meta for x in tensors):
            continue  # refused before any device's kernel
        if function.__name__.startswith("range"):
            if any(
                type(x) not in (int, float, torch.Tensor) or (type(x) is int and x >= 2**63)
                for x in args
            ):
                continue
            args = [
                t(x, dtype=torch.double) if type(x) is float else torch.as_tensor(x) for x in args
            ]
            if function is torch_ext.range:
                kwargs = {"dtype": torch.float, **kwargs}
                args = [*args, t(1)][:3]
        yield getattr(ext, function.__name__).default, args, kwargs


def test_refuses_what_the_kernels_refuse():
    for op, args, kwargs in as_operator_calls(bad_without_data()):
        if op is not ext.range.default or args[1].element_size() > 1:
            assert refusal(without_a_kernel(op), args, kwargs) == refusal(op, args, kwargs)
    for op, args, kwargs in as_operator_calls(bad_values()):
        assert f"{op.name()}: " in refusal(without_a_kernel(op), args, kwargs)


def test_device_without_float64_refuses_only_real_bounds(monkeypatch):
    def empty(*args, dtype=None, real=torch.empty, **kwargs):
        if dtype == torch.double:
            raise TypeError("this framework doesn't support float64")
        return real(*args, dtype=dtype, **kwargs)

    monkeypatch.setattr(torch, "empty", empty)
    range_ = without_a_kernel(ext.range.default, "MPS")
    assert range_(t(0), t(3), t(1), dtype=torch.float).tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match=r"ext::range: real bounds .* no float64"):
        range_(t(0), t(3), t(0.5))


def test_range_of_cpu_bounds_reaches_a_device_without_a_kernel():
    from torch._lazy import ts_backend

    ts_backend.init()
    result = torch_ext.range(0, 0.3, 0.1, device="lazy")
    assert result.device.type == "lazy"
    assert_same_bits(result.cpu(), torch_ext.range(0, 0.3, 0.1))


def kernel_length(*bounds):
    try:
        return len(ext.range(*bounds, dtype=torch.double, device="meta"))
    except RuntimeError as error:
        assert "elements allowed" in str(error)
        return lengths.MAX_LENGTH + 1


@given(INT64, INT64, INT64.filter(bool) | st.sampled_from([-1, 1, -2, 2, 2**11, -(2**11)]))
def test_integer_lengths_over_all_of_int64(start, end, step):
    bounds = [t(bound) for bound in (start, end, step)]
    assert lengths.integer_lengths(*bounds) == kernel_length(*bounds)


@given(FINITE | INT64, FINITE | INT64, FINITE.filter(bool))
def test_real_lengths_at_any_magnitude(start, end, step):
    bounds = [t(x, dtype=torch.double if type(x) is float else None) for x in (start, end, step)]
    assert lengths.real_lengths(*bounds) == kernel_length(*bounds)


@pytest.mark.parametrize("dtype", REALS, ids=name_of)
def test_real_lengths_at_the_edge_of_the_tolerance(dtype):
    scales = 10.0 ** torch.randint(-7, 2, (2, 20_000))
    starts, steps = (torch.randn(2, 20_000, dtype=torch.double) * scales).to(dtype)
    steps[steps == 0] = 1
    counts = (2.0 ** torch.rand(20_000).mul(9 if dtype == torch.half else 30)).floor()
    ends = (starts.double() + counts * steps.double()).to(dtype)
    options = {"output_size": 0, "on_overflow": "drop", "dtype": torch.double}
    for _ in range(6):
        expected = torch_ext.ranges(starts, ends, steps, **options)[1].diff()
        assert torch.equal(lengths.real_lengths(starts, ends, steps), expected)
        ends = torch.nextafter(ends, steps * torch.inf)
