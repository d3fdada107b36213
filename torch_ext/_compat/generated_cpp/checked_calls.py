"""Has an AOTInductor package stop when one of our operators raises.

It ignores the call's status, and goes on with null results or without the write.

Needed on torch 2.11, and not on 2.13 or 2.16. To tell, run `tests/contract/test_aoti.py` without
it. Without the hook, compiling our operators with AOTInductor raises.
"""

from typing import Any

from torch_ext._compat import private

_REFUSAL = "its operators cannot be compiled by AOTInductor"
_UNCHECKED = "aoti_torch_proxy_executor_call_function("


def check_the_status_of_calls() -> None:
    with private.or_refuse_graphs(_REFUSAL, lambda lowering: lowering.aot_mode):
        from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

        generate = CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_aot

        def generate_checked(wrapper: Any, op: Any, *args: Any, **kwargs: Any) -> None:
            generate(wrapper, op, *args, **kwargs)
            line = wrapper.lines[-1]
            is_unchecked = isinstance(line, str) and line.startswith(_UNCHECKED)
            if is_unchecked and op.namespace in ("ext", "ext_aoti"):
                wrapper.lines[-1] = f"AOTI_TORCH_ERROR_CODE_CHECK({line.removesuffix(';')});"

        CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_aot = generate_checked  # type: ignore[method-assign,assignment]
