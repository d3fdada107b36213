"""PyTorch's own samples for the stock operators, run through ours."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import torch_ext
from tests.helpers import assert_same_bits
from tests.opinfos import name_of

STOCK = {info.name: info for info in op_db if not info.variant_test_name}
MOVERS = ("stack", "unbind", "unbind_copy")
RANGE_DTYPES = (torch.int32, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in MOVERS
        for dtype in sorted(STOCK[name].supported_dtypes("cpu"), key=str)
    ],
    ids=name_of,
)
def test_samples_match_stock(name, dtype):
    samples = list(STOCK[name].reference_inputs("cpu", dtype))
    assert samples
    for sample in [*samples, *(sample.noncontiguous() for sample in samples)]:
        ours = getattr(torch_ext, name)(sample.input, *sample.args, **sample.kwargs)
        assert_same_bits(ours, STOCK[name](sample.input, *sample.args, **sample.kwargs))


@pytest.mark.parametrize("name", ["unbind", "unbind_copy"])
def test_error_samples_raise_the_same_type(name):
    errors = list(STOCK[name].error_inputs("cpu"))
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match=f"ext::{name}"):
            getattr(torch_ext, name)(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("dtype", RANGE_DTYPES, ids=name_of)
def test_arange_samples(dtype):
    compared = 0
    for sample in STOCK["arange"].sample_inputs("cpu", dtype):
        bounds = (sample.input, *sample.args)
        options = {key: value for key, value in sample.kwargs.items() if key != "requires_grad"}
        result = options.get("dtype")
        fractional = any(bound != int(bound) for bound in (*bounds, options.get("end", 0)))
        if any(isinstance(bound, bool) for bound in bounds):
            with pytest.raises(RuntimeError, match="must be an int, a float or a tensor"):
                torch_ext.range(*bounds, **options)
        elif fractional and result in (torch.int32, torch.int64):
            with pytest.raises(RuntimeError, match="must be a whole number"):  # arange truncates
                torch_ext.range(*bounds, **options)
        else:
            # arange computes in the result's precision; we round a float64 once.
            stock = torch.arange(*bounds, **options)
            wide = torch.arange(*bounds, **{**options, "dtype": torch.double})
            ours = torch_ext.range(*bounds, **options)
            rounding = 1e-15 if fractional else 0
            torch.testing.assert_close(ours, wide.to(stock.dtype), rtol=rounding, atol=rounding)
            compared += 1
    assert compared > 10


def test_arange_error_samples():
    errors = list(STOCK["arange"].error_inputs("cpu"))
    assert errors
    for error in errors:
        bounds = (error.sample_input.input, *error.sample_input.args)
        if "inconsistent with step sign" in error.error_regex:
            assert torch_ext.range(*bounds).numel() == 0  # a range that runs the wrong way
        else:
            out = error.sample_input.kwargs.get("out")
            with pytest.raises(RuntimeError, match="ext::range"):
                torch_ext.range(*bounds, dtype=None if out is None else out.dtype)
