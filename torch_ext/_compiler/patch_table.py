"""The table of every place where we replace or extend a private part of PyTorch.

A patch is installed only on a torch that needs it, and changes only graphs that hold our operators.
To see whether a new torch still needs one, set its `fixed_in` to that version and run its `tests`.
"""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal

import torch

from torch_ext._core import private

Install = Callable[[], None]
# Takes Inductor's `GraphLowering`, and says whether that graph could be wrong without a patch.
GraphTest = Callable[[Any], bool]

# For each patch that could not be installed: which graphs need it, and the error for those.
_missing: list[tuple[GraphTest, RuntimeError]] = []


@dataclasses.dataclass(frozen=True, kw_only=True)
class Patch:
    """One row of the table.

    Attributes:
        target: What it replaces or extends.
        fixed_in: The first torch that does not need it. None if every supported torch does.
        reports: Numbers of issues and pull requests in pytorch/pytorch. Empty if we know of none.
        if_lost: What happens if a later torch has changed the target.
        consequence: What that warning or error tells the user.
        tests: A file under `tests/` that fails without it.
    """

    target: str
    fixed_in: str | None = None
    reports: tuple[int, ...] = ()
    if_lost: Literal["warns", "raises"]
    consequence: str
    tests: str

    @property
    def is_needed(self) -> bool:
        return self.fixed_in is None or torch.__version__ < self.fixed_in

    def guard(self) -> AbstractContextManager[None]:
        """For any block of the patch that uses private API."""
        return (private.or_warn if self.if_lost == "warns" else private.or_raise)(self.consequence)

    def installer(self, needed_by: GraphTest | None = None) -> Callable[[Install], Install]:
        """Decorates the function that installs the patch, so that it runs only where it is needed.

        With `needed_by`, a failure is not raised at once, but for each graph that needs the patch.
        """

        def guard() -> AbstractContextManager[None]:
            if needed_by is None:
                return self.guard()
            return private.on_changed_api(
                self.consequence, lambda error: _missing.append((needed_by, error))
            )

        def decorate(install: Install) -> Install:
            def install_if_needed() -> None:
                if self.is_needed:
                    with guard():
                        install()

            return install_if_needed

        return decorate


def is_a_patch_missing() -> bool:
    return bool(_missing)


def check_graph_has_its_patches() -> None:
    """Runs in the meta kernels, which Inductor calls once more as it lowers an operator."""
    for needed_by, error in _missing:
        with private.or_raise("its operators cannot be compiled by Inductor"):
            from torch._inductor.virtualized import NullHandler, V

            if not isinstance(V.graph, NullHandler) and needed_by(V.graph):
                raise error


# Tracing and lowering our operators: `functionalization.py`, `writes/` and `fusion.py`.

FUNCTIONALIZATION = Patch(
    target="How FunctionalTensorMode and torch.func.functionalize handle our writes",
    reports=(197489, 198068),
    if_lost="raises",
    consequence="its writes cannot be compiled or functionalized",
    tests="compiler/test_compiled_writes.py",
)
REINPLACING = Patch(
    target="post_grad.reinplace_inplaceable_ops",
    reports=(198031, 198131),
    if_lost="raises",
    consequence="its writes cannot be compiled by Inductor",
    tests="compiler/test_compiled_mutations.py",
)
IN_PLACE_LOWERING = Patch(
    target="Inductor's table of lowerings",
    if_lost="warns",
    consequence="compiled writes go through a copy of the array",
    tests="compiler/test_compiled_writes.py",
)
FUSION = Patch(
    target="post_grad.pass_patterns",
    if_lost="warns",
    consequence="compiled code calls its kernels where it would fuse them",
    tests="compiler/test_fusion.py",
)

# Faults of Dynamo and Inductor: `patches/`.

CONTROL_FLOW = Patch(
    target="CondHigherOrderVariable._call_function and trace_hop_function",
    if_lost="warns",  # and PyTorch then raises for such a call, in its own words
    consequence="torch.cond and torch.while_loop take and return no TensorArray",
    tests="tensor_array/test_tensor_array_graphs.py",
)
CUDA_GRAPHS = Patch(
    target="utils.is_cudagraph_unsafe_fx_node",
    if_lost="raises",
    consequence="its operators cannot be compiled into CUDA graphs",
    tests="compiler/test_compile.py",
)
LOOP_FUSION = Patch(
    target="Scheduler.fusable_weak_dep",
    fixed_in="2.15",
    reports=(198270,),
    if_lost="raises",
    consequence=REINPLACING.consequence,
    tests="compiler/test_compiled_mutations.py",
)
SIGNED_ZEROS = Patch(
    target="Dynamo's node and guards for a call that is given a float zero",
    if_lost="raises",  # for -0.0. For 0.0 it warns.
    consequence="compiled code cannot tell an argument of -0.0 from 0.0",
    tests="compiler/test_dynamic_programs.py",
)
WHILE_LOOP = Patch(
    target="ir.WhileLoop.create",
    reports=(195327,),
    if_lost="raises",
    consequence="its writes cannot be compiled inside torch.while_loop",
    tests="tensor_array/test_traced_tensor_array.py",
)

# Faults in the C++ that AOTInductor and `cpp_wrapper` generate: `aoti/`.

CHECKED_CALLS = Patch(
    target="CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_aot",
    fixed_in="2.13",
    reports=(180884,),
    if_lost="raises",
    consequence="its operators cannot be compiled by AOTInductor",
    tests="contract/test_aoti.py",
)
ENCODED_CALLS = Patch(
    target="FallbackKernel.codegen",
    if_lost="raises",
    consequence="its operators cannot be compiled by AOTInductor or with cpp_wrapper",
    tests="contract/test_aoti.py",
)
LIST_OF_ONE = Patch(
    target="CppWrapperCpu.generate_fallback_kernel_with_runtime_lookup_python",
    fixed_in="2.14",
    reports=(190551,),
    if_lost="raises",
    consequence="its operators cannot be compiled with cpp_wrapper",
    tests="contract/test_aoti.py",
)
PLAIN_SCALARS = Patch(
    target="FallbackKernel.export_extern_kernel_node",
    fixed_in="2.15",
    reports=(194261,),
    if_lost="warns",
    consequence="a default or boolean fill may fail under AOTInductor",
    tests="contract/test_aoti.py",
)
STABLE_CALLS = Patch(
    target="CppWrapperCpu._compatible_with_stableivalue",
    if_lost="warns",
    consequence="under cpp_wrapper its errors may lose their text, and calls may fail",
    tests="contract/test_aoti.py",
)
WRITTEN_BUFFERS = Patch(
    target="UniformValueConstantFolder._deduce_value",
    fixed_in="2.15",
    reports=(165444, 185077),
    if_lost="raises",
    consequence=(
        "its operators cannot be compiled by AOTInductor beside a write to a module's buffer"
    ),
    tests="contract/test_aoti.py",
)

# Outside the compiler: `torch_ext/_integrations/`.

ONNX_EXPORTER = Patch(
    target="The exporter's table of translations, and _exported_program_to_onnx_program",
    if_lost="warns",  # and the exporter then raises for our operators, by name
    consequence="its operators cannot be exported to ONNX",
    tests="integrations/test_onnx.py",
)
OPERATOR_CALLS = Patch(
    target="The _op of our packets and overloads under torch.ops.ext",
    if_lost="warns",
    consequence="calls of torch.ops.ext are slower",
    tests="contract/test_operator_calls.py",
)
