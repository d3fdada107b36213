"""What the decompositions of `range` and `ranges` share.

Stock operators have no `fma`, so a real element may differ from the kernel's by one rounding.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext.ops.support import bounds
from torch_ext.ops.support.decomposing import require
from torch_ext.ops.support.range_lengths import MAX_LENGTH, integer_lengths, real_lengths


def elements(start: Tensor, step: Tensor, index: Tensor) -> Tensor:
    """For int64 or float64 bounds. An integer product may wrap, but then so does the sum."""
    elements = start + index * step
    if not elements.is_floating_point():
        return elements
    # A real product may overflow where the element does not, as from -1.5e308 in steps of 1e308.
    return elements.where(elements.isfinite(), (start / 2 + index * (step / 2)) * 2)


class CheckedRows:
    """Checked rows: their lengths, and their starts and steps as int64 or float64."""

    def __init__(self, op: str, given: Sequence[Tensor], dtype: torch.dtype | None) -> None:
        self.dtype = bounds.result_dtype(op, dtype, given)
        self.device = next((x.device for x in given if x.device.type != "cpu"), given[0].device)
        integral = not any(bound.is_floating_point() for bound in given)
        if not integral:
            _check_has_float64(op, self.device)
        columns = torch.broadcast_tensors(*(x.reshape(-1).to(self.device) for x in given))
        start, end, step = (self._checked(op, column) for column in columns)

        is_zero = (step if integral else step.double()) == 0
        require(~is_zero, f"{op}: a step is 0; it must be positive or negative")
        if integral:
            self.starts, self.steps = start, step
            counts = integer_lengths(start, end, step.masked_fill(is_zero, 1))
        else:
            self.starts, self.steps = start.double(), step.double()
            counts = real_lengths(start, end, step)
        require(counts <= MAX_LENGTH, f"{op}: a range has more elements than are allowed")
        self.lengths = counts.masked_fill(counts > MAX_LENGTH, 0)

        last = elements(self.starts, self.steps, counts - 1)
        fit = (self._fits(self.starts) & self._fits(last)) | (counts == 0)
        require(fit, f"{op}: an element does not fit the dtype")

    def _checked(self, op: str, column: Tensor) -> Tensor:
        if not column.is_floating_point():
            integers = column.long()
            if column.dtype == torch.uint64:
                require(integers >= 0, f"{op}: a bound does not fit int64")
            return integers
        reals = column.double()
        require(reals.isfinite(), f"{op}: a bound is not finite")
        if not self.dtype.is_floating_point:
            require(reals == reals.floor(), f"{op}: an integer dtype needs whole bounds")
        return column

    def _fits(self, values: Tensor) -> Tensor:
        if self.dtype.is_floating_point:
            return values.to(self.dtype).isfinite()
        limits = torch.iinfo(self.dtype)
        below = values < -float(limits.min) if values.is_floating_point() else values <= limits.max
        return (values >= limits.min) & below


def _check_has_float64(op: str, device: torch.device) -> None:
    try:
        torch.empty(0, dtype=torch.double, device=device)
    except (TypeError, RuntimeError) as error:
        raise RuntimeError(
            f"{op}: real bounds are on {device}, which has no float64; they must be on cpu"
        ) from error
