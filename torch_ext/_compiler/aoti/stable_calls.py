"""Keeps `cpp_wrapper` from calling our operators through the stable ABI's dispatcher.

That dispatcher turns any error into "API call failed", and so loses which id or index was bad.
Inductor also generates invalid C++ for a `Device?` there, even one that is `None`. With this patch
it uses its next choice, which is the boxed dispatcher, or Python on torch 2.11.
"""

from torch_ext._compiler.patch_table import STABLE_CALLS


@STABLE_CALLS.installer()
def install() -> None:
    from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

    is_compatible = CppWrapperCpu._compatible_with_stableivalue
    CppWrapperCpu._compatible_with_stableivalue = staticmethod(  # type: ignore[method-assign]
        lambda op: op.namespace != "ext" and is_compatible(op)
    )
