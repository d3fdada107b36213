"""The rules that `collate(fields=...)` takes. Each says how one field becomes part of the batch."""

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import torch

from torch_ext._core import arguments, checks, fills
from torch_ext.ops.padding.ragged import Side, check_side


class Rule:
    def __repr__(self) -> str:
        """Shows the call that makes this rule, without the arguments that have their defaults."""
        given = ((x.name, getattr(self, x.name), x.default) for x in dataclasses.fields(self))  # type: ignore[arg-type]
        shown = (f"{name}={x!r}" for name, x, default in given if repr(x) != repr(default))
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def _op(self) -> str:
        return f"torch_ext.{type(self).__name__}"

    def _replace(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _fail(self, name: str, allowed: str, kind: type[Exception] = RuntimeError) -> None:
        value = getattr(self, name)
        shown = (
            repr(value) if isinstance(value, (tuple, torch.dtype)) else arguments.describe(value)
        )
        raise kind(f"{self._op}: {name} is {shown}; it must be {allowed}")

    def _check_ints(self, name: str, least: int, allowed: str, *, takes_several: bool) -> None:
        """Stores an argument as an int or a tuple of ints, so that the rule stays hashable."""
        value = getattr(self, name)
        is_several = takes_several and isinstance(value, (list, tuple, range))
        self._replace(name, tuple(value) if is_several else value)
        items = list(value) if is_several else [value]
        is_int = [isinstance(x, numbers.Integral) and not isinstance(x, bool) for x in items]
        if not items or not all(is_int) or not all(least <= x < 2**63 for x in items):
            self._fail(name, allowed)
        self._replace(name, tuple(map(int, items)) if is_several else int(value))

    def _check_dtype(self, dtype: Any) -> None:
        arguments.check_option(self._op, "dtype", dtype, torch.dtype)
        if str(dtype).startswith(("torch.qint", "torch.quint")):
            self._fail("dtype", "a dtype that is not quantized")

    def _check_extras(self, *names: str) -> None:
        for name in names:
            key = getattr(self, name)
            if key is False:
                self._replace(name, None)
            elif not (key is None or key is True or isinstance(key, str)):
                self._fail(name, "the name of a new key, True or None")


@dataclass(frozen=True, repr=False)
class Pad(Rule):
    """A rule for `collate` that pads samples to one shape, and stacks them, like `stack_padded`.

    Args:
        fill: What the padding holds. It must fit the result's dtype.
        dims: The dims along which the samples may differ. They count within one sample.
        length: The size to pad to: one for all of `dims`, or one for each. By default, the largest.
        multiple_of: Each padded size is then rounded up to a multiple of this.
        side: Where the padding goes.
        on_overflow: For a sample longer than `length`, `"error"` raises, `"drop"` keeps its first
            elements, and `"keep_last"` its last ones.
        mask: The name of a new key for a bool mask of shape `[samples, *sizes along dims]`, which
            is true on data. With `True`, the field becomes `(values, mask)`.
        dtype: Each sample is cast to this, as by `Tensor.to`.

    Raises:
        RuntimeError: An argument has the wrong type or is out of range.
        ValueError: `side` or `on_overflow` is none of its strings.

    Example:
        >>> rule = torch_ext.Pad(-1, mask="mask")
        >>> batch = torch_ext.collate([{"ids": [1, 2]}, {"ids": [3]}], fields={"ids": rule})
        >>> batch["ids"].tolist(), batch["mask"].tolist()
        ([[1, 2], [3, -1]], [[True, True], [True, False]])
    """

    fill: complex = 0
    _: KW_ONLY
    dims: int | Sequence[int] = 0
    length: int | Sequence[int] | None = None
    multiple_of: int = 1
    side: Side = "right"
    on_overflow: Literal["error", "drop", "keep_last"] = "error"
    mask: str | bool | None = None
    dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        self._replace("fill", fills.as_number(self._op, self.fill))
        self._check_ints("dims", -(2**63), "an int or several ints", takes_several=True)
        if self.length is not None:
            self._check_ints(
                "length", 0, "one size, one for each of dims, or None", takes_several=True
            )
        count = len(self.dims) if isinstance(self.dims, tuple) else 1
        if isinstance(self.length, tuple) and len(self.length) not in (1, count):
            self._fail("length", f"one size, or {count} like dims")
        self._check_ints("multiple_of", 1, "a positive int64", takes_several=False)
        check_side(self._op, self.side)
        # The choices are listed under this name, which `_op` would not give for a subclass.
        checks.check_choice("torch_ext.Pad", "on_overflow", self.on_overflow)
        if self.on_overflow != "error" and self.length is None:
            self._fail("on_overflow", "'error' unless length is given", ValueError)
        self._check_extras("mask")
        self._check_dtype(self.dtype)


@dataclass(frozen=True, repr=False, kw_only=True)
class Pack(Rule):
    """A rule for `collate` that joins samples end to end along their first dim, without padding.

    Each of the first three arguments names a new key beside the field. With `True` instead, the
    field becomes a tuple of its values and those extras, in this order.

    Args:
        offsets: Where each sample starts, and then the total, as int32. Attention kernels call this
            `cu_seqlens`.
        positions: The position of each element within its sample, as int64.
        row_ids: The sample that each element came from, as int64.
        dtype: Each sample is cast to this, as by `Tensor.to`.

    Raises:
        RuntimeError: An argument has the wrong type.

    Example:
        >>> torch_ext.collate([[7, 8], [9]], fields=torch_ext.Pack(positions=True))
        (tensor([7, 8, 9]), tensor([0, 1, 0]))
    """

    offsets: str | bool | None = None
    positions: str | bool | None = None
    row_ids: str | bool | None = None
    dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        self._check_extras("offsets", "positions", "row_ids")
        self._check_dtype(self.dtype)


@dataclass(frozen=True, repr=False, kw_only=True)
class Stack(Rule):
    """A rule for `collate` that stacks samples of one shape. A list of numbers counts as a tensor.

    Args:
        dtype: Each sample is cast to this, as by `Tensor.to`.
        memory_format: Replaces `collate`'s own `memory_format` for this field.

    Raises:
        RuntimeError: An argument has the wrong type.

    Example:
        >>> torch_ext.collate([[1, 2], [3, 4]], fields=torch_ext.Stack(dtype=torch.float32))
        tensor([[1., 2.],
                [3., 4.]])
    """

    dtype: torch.dtype | None = None
    memory_format: torch.memory_format | None = None

    def __post_init__(self) -> None:
        self._check_dtype(self.dtype)
        arguments.check_option(self._op, "memory_format", self.memory_format, torch.memory_format)


@dataclass(frozen=True, repr=False)
class Keep(Rule):
    """A rule for `collate` that gives the list of the samples' values, whatever they are.

    Example:
        >>> torch_ext.collate([{"tags": {"a"}}, {"tags": None}], fields={"tags": torch_ext.Keep()})
        {'tags': [{'a'}, None]}
    """
