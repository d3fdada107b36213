"""Keeps `cpp_wrapper` from calling our operators through the stable ABI's dispatcher.

That route turns any error into "API call failed", and so loses which id or index was bad. It also
has bad C++ for a `Device?`, even one that is `None`. Inductor then takes its next route, which is
the boxed dispatcher, or Python on torch 2.11.

Needed on torch 2.11 to 2.16. To tell, run `tests/contract/test_aoti.py` without it. Without the
hook there is a warning, and those faults return.
"""

from torch_ext._compat import private


def avoid_the_stable_dispatcher() -> None:
    with private.or_warn("under cpp_wrapper its errors may lose their text, and calls may fail"):
        from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

        is_compatible = CppWrapperCpu._compatible_with_stableivalue
        CppWrapperCpu._compatible_with_stableivalue = staticmethod(  # type: ignore[method-assign]
            lambda op: op.namespace != "ext" and is_compatible(op)
        )
