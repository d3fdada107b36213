"""Gives AOTInductor each `Scalar` argument of our operators explicitly, and a bool as an int.

AOTInductor leaves a keyword-only default out of the package's table of calls, and yet passes it, so
the call raises "Mismatch between ints consumed and num_ints". For a bool it writes `True` in C++.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_ext._compiler.patch_table import PLAIN_SCALARS


@PLAIN_SCALARS.installer()
def install() -> None:
    from torch._inductor.ir import FallbackKernel

    export = FallbackKernel.export_extern_kernel_node

    def export_with_scalars(kernel: Any) -> Any:
        if kernel.op_overload.namespace == "ext":
            schema = kernel.op_overload._schema.arguments
            kernel.unflatten_args = functools.partial(_explicit, schema, kernel.unflatten_args)
        return export(kernel)

    FallbackKernel.export_extern_kernel_node = export_with_scalars  # type: ignore[method-assign]


def _explicit(schema: Sequence[Any], unflatten: Callable[..., Any], *flat: Any) -> Any:
    given, named = unflatten(*flat)
    args, kwargs = list(given), dict(named)
    for position, argument in enumerate(schema):
        if not isinstance(argument.type, torch.NumberType):
            continue
        # Unary plus turns a bool into an int, and leaves other numbers as they are.
        if position < len(args):
            args[position] = +args[position]
        else:
            kwargs[argument.name] = +kwargs.get(argument.name, argument.default_value)
    return args, kwargs
