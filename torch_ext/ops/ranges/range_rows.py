"""What the decompositions of `range` and `ranges` share."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from torch_ext._core import checks
from torch_ext._core.rules.decomposing import broadcast, element_is, number_text, require
from torch_ext.ops.ranges import bounds
from torch_ext.ops.ranges.exact_floats import multiply_add
from torch_ext.ops.ranges.range_lengths import MAX_LENGTH, float_lengths, integer_lengths


def elements(start: Tensor, step: Tensor, index: Tensor) -> Tensor:
    """Returns `start + index * step`. An int64 product may wrap, but the sum then wraps back."""
    if start.is_floating_point():
        return multiply_add(index.double(), step, start)
    return start + index * step


class CheckedRows:
    """Validates ranges, one per row, and holds their lengths and int64 or float64 bounds."""

    def __init__(
        self, op: str, names: Sequence[str], given: Sequence[Tensor], dtype: torch.dtype | None
    ) -> None:
        self.op, self.has_rows = op, op == "ext::ranges"
        self.dtype = bounds.result_dtype(op, dtype, given)
        self.device = next((x.device for x in given if x.device.type != "cpu"), given[0].device)
        integral = not any(bound.is_floating_point() for bound in given)
        if not integral:
            _check_has_float64(op, self.device)
        self.named = list(zip(names, given, strict=True))
        columns = broadcast(*(x.reshape(-1).to(self.device) for x in given))
        start, end, step = (self._checked(*each) for each in enumerate(columns))

        is_zero = (step if integral else step.double()) == 0
        advice = "it must be positive or negative"
        require(~is_zero, f"{op}: a step is 0; {advice}", self._bound_is(2, f"; {advice}"))
        if integral:
            self.starts, self.steps = start, step
            counts = integer_lengths(start, end, step.masked_fill(is_zero, 1))
        else:
            self.starts, self.steps = start.double(), step.double()
            counts = float_lengths(start, end, step)
        too_long = partial(self._too_long, (start, end, step))
        require(counts <= MAX_LENGTH, f"{op}: a range has more elements than are allowed", too_long)
        self.lengths = counts.masked_fill(counts > MAX_LENGTH, 0)

        last = elements(self.starts, self.steps, counts - 1)
        fit = (self._fits(self.starts) & self._fits(last)) | (counts == 0)
        require(fit, f"{op}: an element does not fit the dtype", partial(self._does_not_fit, last))

    def cast(self, values: Tensor) -> Tensor:
        """Casts to 16 bits through float32, as our kernels do. torch 2.16 would round only once."""
        return (values.float() if self.dtype.itemsize == 2 else values).to(self.dtype)

    def _checked(self, which: int, column: Tensor) -> Tensor:
        op = self.op
        if not column.is_floating_point():
            integers = column.long()
            if column.dtype == torch.uint64:
                explain = self._bound_is(which, ", which does not fit int64")
                require(integers >= 0, f"{op}: a bound does not fit int64", explain)
            return integers
        floats = column.double()
        explain = self._bound_is(which, "; it must be finite")
        require(floats.isfinite(), f"{op}: a bound is not finite", explain)
        if not self.dtype.is_floating_point:
            wanted = f"a whole number when dtype is {checks.dtype_name(self.dtype)}"
            explain = self._bound_is(which, f"; it must be {wanted}")
            require(floats == floats.floor(), f"{op}: an integer dtype needs whole bounds", explain)
        return column

    def _fits(self, values: Tensor) -> Tensor:
        if self.dtype.is_floating_point:
            return self.cast(values).isfinite()
        limits = torch.iinfo(self.dtype)
        below = values < -float(limits.min) if values.is_floating_point() else values <= limits.max
        return (values >= limits.min) & below

    # These build the same errors as the C++ kernels, for the first row that fails a check.

    def _bound_is(self, which: int, complaint: str) -> Callable[[int], RuntimeError]:
        name, bound = self.named[which]

        def explain(row: int) -> RuntimeError:
            at = (bound.reshape(()),) if bound.numel() == 1 else (bound, row)
            return RuntimeError(element_is(self.op, name, *at) + complaint)

        return explain

    def _too_long(self, columns: Sequence[Tensor], row: int) -> RuntimeError:
        start, end, step = (number_text(column[row]) for column in columns)
        return RuntimeError(
            f"{self.op}: {f'in row {row}, ' * self.has_rows}start {start}, end {end} and step "
            f"{step} give more than the {MAX_LENGTH} elements allowed"
        )

    def _does_not_fit(self, last: Tensor, row: int) -> RuntimeError:
        first = self.starts[row]
        at, value = (int(self.lengths[row]) - 1, last[row]) if self._fits(first) else (0, first)
        return RuntimeError(
            f"{self.op}: element {at}{f' of row {row}' * self.has_rows} is {number_text(value)}, "
            f"which does not fit {checks.dtype_name(self.dtype)}"
        )


def _check_has_float64(op: str, device: torch.device) -> None:
    try:
        torch.empty(0, dtype=torch.double, device=device)
    except (TypeError, RuntimeError) as error:
        raise RuntimeError(
            f"{op}: real bounds are on {device}, which has no float64; they must be on cpu"
        ) from error
