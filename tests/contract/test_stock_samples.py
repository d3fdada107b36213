"""PyTorch's own samples for the stock operators, run through ours."""

import pytest

from tests.support.helpers import assert_same_bits, name_of, stock_opinfo
from tests.support.opinfos import OPS

LIKE_STOCK = [info for info in OPS if info.stock and not info.keywords]


def stock_for(info):
    return stock_opinfo(info.stock.__name__)


@pytest.mark.parametrize(
    ("info", "dtype"),
    [
        (info, dtype)
        for info in LIKE_STOCK
        for dtype in sorted(stock_for(info).supported_dtypes("cpu"), key=str)
    ],
    ids=name_of,
)
def test_samples_match_stock(info, dtype):
    samples = list(stock_for(info).reference_inputs("cpu", dtype))
    assert samples
    for sample in [*samples, *(sample.noncontiguous() for sample in samples)]:
        ours = info.function(sample.input, *sample.args, **sample.kwargs)
        assert_same_bits(ours, stock_for(info)(sample.input, *sample.args, **sample.kwargs))


@pytest.mark.parametrize(
    "info", [info for info in LIKE_STOCK if stock_for(info).error_inputs_func], ids=name_of
)
def test_error_samples_are_refused(info):
    """With the same type, unless our table of exceptions makes it a RuntimeError."""
    errors = list(stock_for(info).error_inputs("cpu"))
    assert errors
    for error in errors:
        sample = error.sample_input
        if "out" in sample.kwargs and "single memory location" in error.error_regex:
            continue  # our `out` may overlap an input
        kind = RuntimeError if error.error_type in (TypeError, ValueError) else error.error_type
        with pytest.raises(kind, match=info.op.name()):
            info.function(sample.input, *sample.args, **sample.kwargs)
