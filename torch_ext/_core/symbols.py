"""The functions of `torch.fx.experimental.symbolic_shapes`, without importing it for plain numbers.

That module brings in sympy, which costs every process half a second. A tracer has it already.
"""

from typing import Any

from torch.compiler import is_dynamo_compiling


def is_plain_number(value: object) -> bool:
    """Dynamo shows a symbol as a Python number."""
    return not is_dynamo_compiling() and isinstance(value, (int, float))


def _stock() -> Any:
    from torch.fx.experimental import symbolic_shapes

    return symbolic_shapes


def guard_or_false(condition: Any) -> bool:
    return condition if is_plain_number(condition) else _stock().guard_or_false(condition)


def statically_known_true(condition: Any) -> bool:
    return condition if is_plain_number(condition) else _stock().statically_known_true(condition)


def guard_scalar(number: Any) -> Any:
    return number if is_plain_number(number) else _stock().guard_scalar(number)


def has_static_value(number: Any) -> bool:
    return is_plain_number(number) or _stock().has_static_value(number)
