"""Has `cpp_wrapper` unpack a list of one tensor that one of our operators returns.

Where it calls through Python, it takes such a list for the tensor, and goes on with a null pointer.

Needed on torch 2.11 and 2.13, and not on 2.16. To tell, run `tests/contract/test_aoti.py` without
it. Without the hook, compiling our operators with `cpp_wrapper` raises.
"""

from typing import Any

import torch

from torch_ext._compat import private

_REFUSAL = "its operators cannot be compiled with cpp_wrapper"


def unpack_lists_of_one() -> None:
    with private.or_refuse_graphs(_REFUSAL, lambda graph: graph.cpp_wrapper and not graph.aot_mode):
        from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

        generate = CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_python

        def generate_for_lists(
            wrapper: Any, buffer: str, name: str, op: Any, args: Any, results: Any, *rest: Any
        ) -> None:
            if op.namespace in ("ext", "ext_aoti") and _returns_a_list(op):
                results = [*results, None]  # which stands for a result that is not used
            generate(wrapper, buffer, name, op, args, results, *rest)

        CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_python = generate_for_lists  # type: ignore[method-assign,assignment]


def _returns_a_list(op: Any) -> bool:
    return any(isinstance(each.type, torch.ListType) for each in op._schema.returns)
