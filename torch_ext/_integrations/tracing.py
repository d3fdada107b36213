"""Registers what tracing needs: fake kernels, and the functionalization of in-place operators."""

from collections.abc import Callable
from typing import Any

import torch

from torch_ext._compiler import functionalization
from torch_ext._compiler.preparation import prepares_compiler
from torch_ext._compiler.writes.variants import written_positions
from torch_ext._core.registry import OPERATORS, Kind, Operator


def _meta_kernel_of_write(operator: Operator) -> Callable[..., None]:
    destination = written_positions(operator.op)[0]

    def meta(*args: Any, **kwargs: Any) -> None:
        functionalization.check_traceable(args[destination])
        operator.check(*args, **kwargs)

    return meta


def _register(operator: Operator) -> None:
    op, kind = operator.op, operator.kind
    if kind is Kind.OUT_VARIANT:
        torch.library.impl(op.name(), "CompositeImplicitAutograd", operator.decomposition)
        functionalization.decompose_under_transforms(op, operator.decomposition)
    elif kind is Kind.WRITE:
        torch.library.register_fake(op, prepares_compiler(_meta_kernel_of_write(operator)))
        functionalization.functionalize(op, operator.check)
    else:
        assert operator.meta is not None, f"{op} returns tensors, so it needs a meta kernel"
        # Our views are traced as ATen views, which need none of the compiler patches.
        meta = operator.meta if kind is Kind.VIEW else prepares_compiler(operator.meta)
        torch.library.register_fake(op, meta)


for _operator in OPERATORS.values():
    _register(_operator)
