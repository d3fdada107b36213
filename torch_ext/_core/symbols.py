"""Wrappers for `torch.fx.experimental.symbolic_shapes` that import it only for a symbolic value.

That module imports sympy, which would cost every process half a second. A process that is tracing
has already imported it.
"""

from typing import Any

from torch.compiler import is_dynamo_compiling


def is_plain_number(value: object) -> bool:
    """Always false under Dynamo, which presents a symbol as a Python number."""
    return not is_dynamo_compiling() and isinstance(value, (int, float))


def _symbolic_shapes() -> Any:
    from torch.fx.experimental import symbolic_shapes

    return symbolic_shapes


def guard_or_false(condition: Any) -> bool:
    return condition if is_plain_number(condition) else _symbolic_shapes().guard_or_false(condition)


def statically_known_true(condition: Any) -> bool:
    return (
        condition
        if is_plain_number(condition)
        else _symbolic_shapes().statically_known_true(condition)
    )


def guard_scalar(number: Any) -> Any:
    return number if is_plain_number(number) else _symbolic_shapes().guard_scalar(number)


def has_static_value(number: Any) -> bool:
    return is_plain_number(number) or _symbolic_shapes().has_static_value(number)
