"""Makes Inductor's generated C++ call `ext_aoti::call` where it cannot call our operator directly.

AOTInductor and `cpp_wrapper` pass only tensors and 64-bit ints faithfully. So the arguments of such
a call are encoded as tensors and 64-bit words, and `csrc/ops/encoded_call.cpp` decodes them. This
happens during code generation, and changes no graph. A call is encoded if it has any of these:

- A functional variant as its operator. Only Python defines those, and a package must not need it.
- A `Scalar` that is infinite, NaN, complex, symbolic or beyond int64. AOTInductor's table of calls
  is JSON, which has no such number, and `cpp_wrapper` generates invalid C++ for some.
- An empty list, which AOTInductor passes as `None`.
- On torch 2.11, an optional list, for which `cpp_wrapper` raises, or a dtype or a memory format,
  for which AOTInductor passes a different one.
- A `Device`, which AOTInductor replaces by the model's, and `cpp_wrapper` writes as invalid C++.

To see whether a new torch can pass one of these, make `_can_be_passed` accept it.
"""

import dataclasses
import enum
import math
import struct
from collections.abc import Sequence
from typing import Any

import torch

from torch_ext._compiler.patch_table import ENCODED_CALLS
from torch_ext._compiler.writes.our_nodes import VARIANT_OF_OP
from torch_ext._core.native import HAS_KERNELS


class _Tag(enum.IntEnum):
    """The first word of an argument, which gives its type, as in `csrc/ops/encoded_call.cpp`."""

    NONE, BOOL, INT, UNSIGNED, FLOAT, COMPLEX, STRING, DEVICE = range(8)
    INTS, TENSOR, TENSORS, VIEW = range(8, 12)


@dataclasses.dataclass(frozen=True)
class _Word:
    """A C++ expression. Inductor writes the `repr` of an argument whose type it does not know."""

    code: Any

    def __repr__(self) -> str:
        return f"static_cast<int64_t>({self.code})"


@ENCODED_CALLS.installer(needed_by=lambda lowering: lowering.cpp_wrapper)
def install() -> None:
    if not HAS_KERNELS:  # the native library defines `ext_aoti::call`
        return
    from torch._inductor.ir import FallbackKernel
    from torch._inductor.virtualized import V

    codegen = FallbackKernel.codegen

    def codegen_or_encode(kernel: Any, wrapper: Any) -> None:
        op = kernel.op_overload
        if V.graph.cpp_wrapper and op.namespace == "ext":
            with ENCODED_CALLS.guard():
                values = _arguments(kernel)
                if op in VARIANT_OF_OP or not all(
                    map(_can_be_passed, values, op._schema.arguments)
                ):
                    return _write_encoded_call(kernel, wrapper, values)
        return codegen(kernel, wrapper)

    FallbackKernel.codegen = codegen_or_encode  # type: ignore[method-assign,assignment]


def _arguments(kernel: Any) -> list[Any]:
    """Returns a value for each argument of the schema, with the defaults filled in."""
    args, kwargs = kernel.unflatten_args(kernel.inputs, kernel.constant_args)
    rest = kernel.op_overload._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(each.name, each.default_value) for each in rest)]


def _can_be_passed(value: Any, argument: Any) -> bool:
    from torch._inductor.virtualized import V

    if isinstance(value, (list, tuple)):
        return len(value) > 0 and not isinstance(argument.type, torch.OptionalType)
    if isinstance(value, (torch.dtype, torch.memory_format)):
        return False
    if isinstance(value, torch.device):
        return V.graph.aot_mode and value.type == V.graph.device_type
    if isinstance(value, int):
        return abs(value) < 2**63  # C++ has no literal for the lowest int64
    if isinstance(argument.type, torch.NumberType):
        return isinstance(value, float) and math.isfinite(value)
    return True


def _write_encoded_call(kernel: Any, wrapper: Any, values: Sequence[Any]) -> None:
    from torch._inductor.ir import IRNode
    from torch._inductor.virtualized import V
    from torch.utils._pytree import tree_leaves

    op = kernel.op_overload
    views: dict[int, Any] = {}
    if variant := VARIANT_OF_OP.get(op):
        op, (views, values) = variant.write, variant.split(values)
    words = [
        _Word(int(word) if isinstance(word, _Tag) else word)
        for position, value in enumerate(values)
        for word in (
            [_Tag.VIEW, *_encode_ints(views[position], wrapper)]
            if position in views
            else _encode(value, wrapper)
        )
    ]
    tensors = [each for each in tree_leaves(values) if isinstance(each, IRNode)]
    call = torch.ops.ext_aoti.call.default
    # Since torch 2.16, the kernel itself stands for its result if there is only one.
    outputs = kernel.codegen_outputs() if hasattr(kernel, "codegen_outputs") else kernel.outputs

    kernel.codegen_comment(wrapper)
    if V.graph.aot_mode:
        _add_to_table_of_calls(kernel, call, (op.name(), tensors, [0] * len(words)), outputs)
    arguments = [op.name(), tensors, words]
    wrapper.generate_fallback_kernel_with_runtime_lookup(
        kernel.get_name(), f"torch.ops.{call}", None, call, arguments, outputs
    )
    kernel.codegen_unbacked_symbol_defs(wrapper)


def _add_to_table_of_calls(kernel: Any, op: Any, args: Any, outputs: Sequence[Any]) -> None:
    """Records the call in the package. Only the number of ints matters: the C++ has the values."""
    from torch._export.serde import schema
    from torch._export.serde.serialize import GraphModuleSerializer
    from torch._inductor.ir import ExternKernelNode
    from torch._inductor.virtualized import V

    inputs = GraphModuleSerializer(None, []).serialize_inputs(op, args)
    results = [schema.TensorArgument(name=each.get_name()) for each in outputs]
    returned = [schema.Argument.create(as_tensors=results)]
    node = schema.Node(target=op.name(), inputs=inputs, outputs=returned, metadata={})
    V.extern_kernel_nodes.append(ExternKernelNode(name=kernel.get_name(), node=node))


def _encode(value: Any, wrapper: Any) -> list[Any]:
    """Returns the words of one argument, as numbers or C++ expressions."""
    from torch._inductor.ir import IRNode

    match value:
        case None:
            return [_Tag.NONE]
        case bool():
            return [_Tag.BOOL, int(value)]
        case int():
            return [_Tag.INT if value < 2**63 else _Tag.UNSIGNED, _encode_int(value, wrapper)]
        case float():
            return [_Tag.FLOAT, _bits(value)]
        case complex():
            return [_Tag.COMPLEX, _bits(value.real), _bits(value.imag)]
        case str():
            return [_Tag.STRING, len(value.encode()), *value.encode()]
        case torch.device():
            return [_Tag.DEVICE, *_encode(str(value), wrapper)[1:]]
        case IRNode():
            return [_Tag.TENSOR]
        case [IRNode(), *_]:
            return [_Tag.TENSORS, len(value)]
        case [*_]:
            return [_Tag.INTS, *_encode_ints(value, wrapper)]
        # Inductor holds any symbolic number as a SymInt.
        case torch.SymInt() | torch.SymFloat() if not value.node.expr.is_integer:
            double = f"static_cast<double>({wrapper.val_to_arg_str(value)})"
            return [_Tag.FLOAT, f"__builtin_bit_cast(int64_t, {double})"]
    return [_Tag.INT, _encode_int(value, wrapper)]


def _encode_ints(values: Sequence[Any], wrapper: Any) -> list[Any]:
    return [len(values), *(_encode_int(value, wrapper) for value in values)]


def _encode_int(value: Any, wrapper: Any) -> str:
    """Returns a C++ expression for an int, a symbolic int, a dtype or a memory format."""
    return f"{value % 2**64}ULL" if isinstance(value, int) else wrapper.val_to_arg_str(value)


def _bits(value: float) -> str:
    return f"0x{struct.pack('>d', value).hex()}ULL"
