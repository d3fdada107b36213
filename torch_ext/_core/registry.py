"""The registry: all that Python knows about each operator.

A family calls `register` once for each of its operators. Each module of `torch_ext._integrations`
then loops over `OPERATORS`, and hands one or two fields to one part of PyTorch.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from torch import Tensor


class Kind(enum.Enum):
    """What an operator does with memory, as its schema tells."""

    FUNCTION = enum.auto()  # returns new tensors
    VIEW = enum.auto()  # returns views of an argument
    WRITE = enum.auto()  # changes an argument, and returns nothing
    OUT_FORM = enum.auto()  # changes `out`, and returns it


class Linear(NamedTuple):
    """The derivatives of one call. Neither function may hold a tensor that needs a gradient."""

    kept: Tensor  # saved for the backward pass
    apply_to: Callable[[Tensor], Tensor]  # takes a tangent
    transpose: Callable[[Tensor, Tensor], Tensor]  # takes a gradient, and the saved index


@dataclasses.dataclass(frozen=True)
class Operator:
    """Unless noted, each function takes the call's arguments, less any defaults left out.

    Attributes:
        op: The overload, such as `torch.ops.ext.stack.default`. C++ defines its schema.
        check: Refuses, in the kernel's words, whatever can be refused without reading data.
        decomposition: The operator in stock operators, for export, fusion and devices without a
            kernel. It may assume that `check` passed, and checks only values. That of an out form
            checks for itself and calls a write, since no graph can hold a returned alias.
        meta: Calls `check`, and returns empty results. Writes and out forms need none.
        fuses: Takes an Inductor graph's node, and says whether to decompose it. An operator that
            can refuse a value must keep its kernel, so that its error stays an exception.
        write_fuses: The same for a write, from its arguments, since it is no node yet.
        needs_host: Takes a node, and says whether the call waits for the GPU. If so it is kept out
            of CUDA graphs, as is any call that reads a CPU tensor.
        gradient: Stands in for `csrc/autograd/` where there is no native library. `None` refuses
            gradients, and `"decomposition"` lets autograd follow that. An operator that is linear
            in its first argument gives a function, which takes the results too, and first, and
            returns a `Linear`.
        reported_as: The operator that its errors name, if that is another.
        vmap: A rule for `torch.library.register_vmap`.
        sharding: A rule for DTensor's `register_sharding`.
        on_dtensor: Runs a call on DTensors, where no such rule can describe it.
        on_jagged: `"map"` applies the operator to a jagged tensor's values. `"map_rows"` first
            zeroes those that lie between its rows, for an operator that validates them.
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
    on_jagged: Literal["refuse", "map", "map_rows"] = "refuse"

    @property
    def name_in_errors(self) -> str:
        return self.reported_as or self.op._schema.name

    @property
    def kind(self) -> Kind:
        schema = self.op._schema
        if schema.is_mutable:
            return Kind.OUT_FORM if schema.returns else Kind.WRITE
        return Kind.VIEW if any(each.alias_info for each in schema.returns) else Kind.FUNCTION


OPERATORS: dict[Any, Operator] = {}


def register(op: Any, **fields: Any) -> None:
    """Adds an operator, with the fields of `Operator`."""
    OPERATORS[op] = Operator(op, **fields)


def operators_of(*kinds: Kind) -> list[Operator]:
    return [operator for operator in OPERATORS.values() if operator.kind in kinds]
