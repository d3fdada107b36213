"""Makes `cpp_wrapper` unpack a list of one tensor that one of our operators returns.

When the generated code calls an operator through Python, it mistakes such a list for the tensor
itself, and goes on with a null pointer. Adding an unused result makes it treat the list as a list.
"""

from typing import Any

import torch

from torch_ext._compiler.patch_table import LIST_OF_ONE


@LIST_OF_ONE.installer(needed_by=lambda lowering: lowering.cpp_wrapper and not lowering.aot_mode)
def install() -> None:
    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

    generate = CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_python

    def generate_for_lists(
        wrapper: Any, buffer: str, name: str, op: Any, args: Any, results: Any, *rest: Any
    ) -> None:
        if op.namespace in ("ext", "ext_aoti") and _returns_a_list(op):
            results = [*results, None]
        generate(wrapper, buffer, name, op, args, results, *rest)

    CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_python = generate_for_lists  # type: ignore[method-assign,assignment]


def _returns_a_list(op: Any) -> bool:
    return any(isinstance(each.type, torch.ListType) for each in op._schema.returns)
