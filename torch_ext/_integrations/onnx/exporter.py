"""All uses of the ONNX exporter's private API.

Translations go into the exporter's own registry, so users need no `custom_translation_table`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_ext._compiler.patch_table import ONNX_EXPORTER
from torch_ext._core import private
from torch_ext._core.imports import when_imported
from torch_ext._core.symbols import statically_known_true


def when_exporting(register: Callable[[], None]) -> None:
    """Calls `register` once, before the first export reads the exporter's registry."""

    def use(module: object) -> None:
        with ONNX_EXPORTER.guard():
            register()

    when_imported("torch.onnx._internal.exporter._core", use)


def check_each_program(check: Callable[[Any], None]) -> None:
    """Makes the exporter call `check` on each `ExportedProgram`, after functionalization."""
    from torch.onnx._internal.exporter import _core

    translate = _core._exported_program_to_onnx_program

    def check_and_translate(exported_program: Any, *args: Any, **kwargs: Any) -> Any:
        check(exported_program)
        return translate(exported_program, *args, **kwargs)

    _core._exported_program_to_onnx_program = check_and_translate


def add_translation(op: Any, translation: Callable[..., Any], *, of_complex: bool = False) -> None:
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

    onnx_impl(op, complex=of_complex, no_compile=True)(translation)


def _traced_node(value: Any) -> Any:
    return (value.producer() or value).meta.get("node")


def python_float_in(value: Any) -> float | None:
    """Returns the Python float from which `scalar_tensor` made `value`, or None if it did not.

    The exporter rounds that float to float32, even for a float64 result.
    """
    with private.or_raise(ONNX_EXPORTER.consequence):
        node = _traced_node(value)
        is_number = node.target is torch.ops.aten.scalar_tensor.default
    return node.args[0] if is_number and isinstance(node.args[0], float) else None


def expression_of(value: Any) -> Any:
    """Returns an int argument as a sympy expression of the program's dynamic sizes."""
    with private.or_raise(ONNX_EXPORTER.consequence):
        return _traced_node(value).meta["val"].node.expr


def resolved_sizes(value: Any) -> dict[str, int | str]:
    """Maps the name of each dynamic dim of a tensor to the constant or expression it equals."""

    def resolve(size: torch.SymInt) -> int | str:
        example = size.node.hint
        is_fixed = example is not None and statically_known_true(size == example)
        return example if is_fixed else str(size.node.expr)

    with private.or_raise(ONNX_EXPORTER.consequence):
        fakes = [x for x in tree_leaves(_traced_node(value).meta["val"]) if isinstance(x, Tensor)]
        sizes: list[Any] = [x for fake in fakes for x in fake.shape if isinstance(x, torch.SymInt)]
        return {str(size.node): resolve(size) for size in sizes}
