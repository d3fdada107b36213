"""The table of decompositions that takes our operators out of an exported program."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch_ext._compiler.functionalization import VARIANTS
from torch_ext._core.registry import Kind, operators_of


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A table for `ExportedProgram.run_decompositions` that leaves no `ext` operator behind.

    The program then runs where torch_ext is not installed. A bad id, index or bound fails an
    assertion. To lower to core ATen too, add the table to `torch.export.default_decompositions()`.

    Returns:
        A new dict, from each operator to the same computation in stock operators.

    Example:
        >>> class Pair(torch.nn.Module):
        ...     def forward(self, x):
        ...         return torch_ext.stack([x, -x])
        >>> program = torch.export.export(Pair(), (torch.ones(1),))
        >>> stock = program.run_decompositions(torch_ext.decompositions())
        >>> "ops.ext" in str(program), "ops.ext" in str(stock)
        (True, False)
    """
    table = {x.op: x.decomposition for x in operators_of(Kind.FUNCTION, Kind.VIEW, Kind.WRITE)}
    return table | {variant.op: partial(variant.run, table[variant.write]) for variant in VARIANTS}
