"""`range` and `ranges` in stock operators. A real element may differ by the product's rounding."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext._stock import lengths
from torch_ext._stock.common import require
from torch_ext.ops import bounds


def range_(
    start: Tensor,
    end: Tensor,
    step: Tensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> Tensor:
    rows = _Rows("ext::range", (start, end, step), dtype)
    length = _read_size(rows.lengths[0])
    if device is not None and device.type == "meta":
        return torch.empty(length, dtype=rows.dtype, device=device)
    values = _elements(rows.starts, rows.steps, torch.arange(length, device=rows.home))
    return values.to(rows.dtype).to(device or rows.home)


def ranges(
    starts: Tensor,
    ends: Tensor,
    steps: Tensor | None = None,
    *,
    output_size: int | None = None,
    fill: float = 0,
    dtype: torch.dtype | None = None,
    on_overflow: str = "error",
) -> tuple[Tensor, Tensor]:
    op = "ext::ranges"
    steps = starts.new_ones((), dtype=torch.int64) if steps is None else steps
    rows = _Rows(op, (starts, ends, steps), dtype)
    offsets = torch.cat([rows.lengths.new_zeros(1), rows.lengths.cumsum(0)])
    require(offsets <= lengths.MOST, f"{op}: the rows have more elements than are allowed")
    if output_size is None:
        output_size = _read_size(offsets[-1].clamp(0, lengths.MOST))
    elif on_overflow == "error":
        require(offsets[-1] <= output_size, f"{op}: the rows need more than output_size")

    positions = torch.arange(output_size, device=rows.home)
    row = torch.bucketize(positions, offsets[1:], right=True)  # one past the rows for the tail
    firsts, strides = (torch.cat([x, x.new_zeros(1)])[row] for x in (rows.starts, rows.steps))
    values = _elements(firsts, strides, positions - offsets[row]).to(rows.dtype)
    return values.masked_fill(positions >= offsets[-1], _as_element(fill, rows.dtype)), offsets


def _elements(start: Tensor, step: Tensor, index: Tensor) -> Tensor:
    """For int64 or float64 bounds. An integer product may wrap, but then so does the sum."""
    elements = start + index * step
    if not elements.is_floating_point():
        return elements
    # A real product may overflow where the element does not, as from -1.5e308 in steps of 1e308.
    return elements.where(elements.isfinite(), (start / 2 + index * (step / 2)) * 2)


class _Rows:
    """Checked rows: their lengths, and their starts and steps as int64 or float64."""

    def __init__(self, op: str, given: Sequence[Tensor], dtype: torch.dtype | None) -> None:
        self.dtype = bounds.result_dtype(op, dtype, given)
        self.home = next((x.device for x in given if x.device.type != "cpu"), given[0].device)
        integral = not any(bound.is_floating_point() for bound in given)
        if not integral:
            _check_has_float64(op, self.home)
        columns = torch.broadcast_tensors(*(x.reshape(-1).to(self.home) for x in given))
        start, end, step = (self._checked(op, column) for column in columns)

        is_zero = (step if integral else step.double()) == 0
        require(~is_zero, f"{op}: a step is 0; it must be positive or negative")
        if integral:
            self.starts, self.steps = start, step
            counts = lengths.integer_lengths(start, end, step.masked_fill(is_zero, 1))
        else:
            self.starts, self.steps = start.double(), step.double()
            counts = lengths.real_lengths(start, end, step)
        require(counts <= lengths.MOST, f"{op}: a range has more elements than are allowed")
        self.lengths = counts.masked_fill(counts > lengths.MOST, 0)

        last = _elements(self.starts, self.steps, counts - 1)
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


def _as_element(fill: float, dtype: torch.dtype) -> float:
    """masked_fill refuses a value that only rounds to the dtype's largest."""
    if not dtype.is_floating_point:
        return int(fill) if isinstance(fill, float) else fill
    largest = torch.finfo(dtype).max
    return max(-largest, min(fill, largest)) if abs(fill) < float("inf") else fill


def _read_size(count: Tensor) -> int:
    size = count.item()
    torch._check(size >= 0)
    return size  # type: ignore[return-value]
