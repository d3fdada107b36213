"""The registry, which holds the Python functions that PyTorch needs for each operator.

A module in `torch_ext.ops` calls `register` once for each of its operators, with the meta kernel,
the decomposition, the vmap rule and so on. Each module in `torch_ext._integrations` then loops over
`OPERATORS`, and registers the fields that it needs with one part of PyTorch. A new operator
therefore needs no change to any integration.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from torch import Tensor


class Kind(enum.Enum):
    """How an operator mutates or aliases its arguments, according to its schema."""

    FUNCTION = enum.auto()  # returns new tensors
    VIEW = enum.auto()  # returns views of an argument
    WRITE = enum.auto()  # mutates an argument, and returns nothing
    OUT_VARIANT = enum.auto()  # an `out=` overload, which mutates `out` and returns it


class Linear(NamedTuple):
    """The derivatives of one call to an operator that is linear in its first argument.

    Neither function may capture a tensor that requires grad.
    """

    saved: Tensor  # the index or offsets, which autograd saves for the backward pass
    jvp: Callable[[Tensor], Tensor]  # maps the input's tangent to the result's
    vjp: Callable[[Tensor, Tensor], Tensor]  # maps the result's gradient and `saved` to the input's


@dataclasses.dataclass(frozen=True)
class Operator:
    """One overload, and the functions that implement it in Python.

    Unless noted, each function takes the operator's own arguments. The dispatcher leaves out
    trailing arguments that equal their defaults, so the function must have the same defaults.

    Attributes:
        op: The overload, such as `torch.ops.ext.stack.default`.
        check: Raises every error that can be found without reading tensor data, with the same text
            as the C++ kernel.
        decomposition: The operator in terms of ATen operators, for export, for fusion, and as the
            fallback on devices without a kernel. It may assume that `check` has passed, and checks
            only the tensors' values. An `out=` overload's decomposition differs: it calls `check`
            itself and then a write, because a graph cannot hold an operator that returns an alias.
        meta: The fake kernel, which calls `check` and returns empty results. Writes and `out=`
            overloads need none.
        fuses: Takes a node of Inductor's graph, and returns whether to replace it with the
            decomposition, which Inductor can fuse. A call that can raise on a tensor's values must
            keep its kernel, so that the error remains an exception that the caller can catch.
        write_fuses: Like `fuses`, for a write. It takes the arguments, because the decision is made
            during functionalization, before there is a node.
        needs_host: Takes a node, and returns whether the call synchronizes with the GPU. Such a
            call is kept out of CUDA graphs, as is any call that reads a CPU tensor.
        gradient: Replaces `csrc/autograd/` when the native library is not loaded. With `None`, an
            input that requires grad raises an error. With `"decomposition"`, autograd
            differentiates the decomposition. An operator that is linear in its first argument
            gives a function that takes the results and then the arguments, and returns a `Linear`.
        reported_as: The name that the operator's errors start with, if it is not its own.
        vmap: A rule for `torch.library.register_vmap`.
        sharding: A rule for DTensor's `register_sharding`.
        on_dtensor: Runs a call on DTensors, for an operator that a sharding rule cannot describe.
        on_jagged: What happens to a jagged nested tensor. `"raise"` raises, and `"map"` applies
            the operator to its values. `"map_rows"` first zeroes the values that belong to no row,
            so that an operator that validates its input does not raise on them.
    """

    op: Any
    _: dataclasses.KW_ONLY
    check: Callable[..., Any]
    decomposition: Callable[..., Any]
    meta: Callable[..., Any] | None = None
    fuses: Callable[..., bool] | None = None
    write_fuses: Callable[..., bool] | None = None
    needs_host: Callable[..., bool] | None = None
    gradient: Callable[..., Linear] | Literal["decomposition"] | None = None
    reported_as: str | None = None
    vmap: Callable[..., Any] | None = None
    sharding: Callable[..., Any] | None = None
    on_dtensor: Callable[..., Any] | None = None
    on_jagged: Literal["raise", "map", "map_rows"] = "raise"

    @property
    def name_in_errors(self) -> str:
        return self.reported_as or self.op._schema.name

    @property
    def kind(self) -> Kind:
        schema = self.op._schema
        if schema.is_mutable:
            return Kind.OUT_VARIANT if schema.returns else Kind.WRITE
        return Kind.VIEW if any(each.alias_info for each in schema.returns) else Kind.FUNCTION


OPERATORS: dict[Any, Operator] = {}


def register(op: Any, **fields: Any) -> None:
    """Adds an operator, with the fields of `Operator`."""
    OPERATORS[op] = Operator(op, **fields)


def operators_of(*kinds: Kind) -> list[Operator]:
    return [operator for operator in OPERATORS.values() if operator.kind in kinds]
