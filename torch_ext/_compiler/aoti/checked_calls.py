"""Makes an AOTInductor package stop when one of our operators raises.

The generated code ignores the call's status, and goes on with null results or without the write.
"""

from typing import Any

from torch_ext._compiler.patch_table import CHECKED_CALLS

_UNCHECKED = "aoti_torch_proxy_executor_call_function("


@CHECKED_CALLS.installer(needed_by=lambda lowering: lowering.aot_mode)
def install() -> None:
    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

    generate = CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_aot

    def generate_checked(wrapper: Any, op: Any, *args: Any, **kwargs: Any) -> None:
        generate(wrapper, op, *args, **kwargs)
        line = wrapper.lines[-1] if op.namespace in ("ext", "ext_aoti") else None
        if isinstance(line, str) and line.startswith(_UNCHECKED):
            wrapper.lines[-1] = f"AOTI_TORCH_ERROR_CODE_CHECK({line.removesuffix(';')});"

    CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_aot = generate_checked  # type: ignore[method-assign,assignment]
