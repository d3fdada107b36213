"""Hooks into the compiler: for fusion, and where torch 2.11 to 2.14 mishandle a custom operator.

The package's only private compiler API is here. Each case has a test in `test_compile.py`,
`test_fusion.py`, `test_export.py` or `test_tensor_array.py`.
"""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.auto_functionalize import get_base
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_flatten, tree_unflatten

# Earlier, Inductor adds a graph input's storage offset twice when it rebuilds a view of it.
_HANDLES_INPUT_OFFSETS = torch.__version__ >= "2.13"

_LOOPS_HOLD_CUSTOM_WRITES = torch.__version__ >= "2.14.0.dev0"  # its pre-releases too

# For each write that can be fused: when, and its decomposition.
_fused_writes: dict[Any, tuple[Callable[..., bool], Callable[..., None]]] = {}


def evaluate_on_constants(function: Callable[..., int], fakes: Sequence[Tensor]) -> int | None:
    """`function` of the real values, if the tracer knows them all.

    A tracer that folds constants asks for the output's size, so that must not be left unknown.
    """
    constants = [getattr(fake, "constant", None) for fake in fakes]
    if any(constant is None for constant in constants):
        return None
    with unset_fake_temporarily():
        return function(*constants)


def guard_write(op: str, written: int, through_a_copy: Callable[..., None]) -> None:
    """Makes `op`, which writes its argument number `written`, safe to compile.

    Where Inductor cannot write in place, `through_a_copy` is traced in its stead.
    """

    def rule(
        mode: FunctionalTensorMode,
        func: Any,
        types: Sequence[type],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Any:
        if _LOOPS_HOLD_CUSTOM_WRITES and _is_inductor_loaded():
            _record_writes_of_loops()
        keep_host_reads_out_of_cuda_graphs()
        destination = args[written]
        stand_in = _asked_decomposition(func) or _fused_write(func, destination, args, kwargs)
        if stand_in or not _can_be_written_in_place(destination):
            with mode:
                return (stand_in or through_a_copy)(*args, **kwargs)
        if isinstance(destination.storage_offset(), torch.SymInt):
            _lower_symbolic_storage_offsets()
        return mode.__torch_dispatch__(func, types, args, dict(kwargs))

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)


def fuse_when(
    op: Any, wanted: Callable[[torch.fx.Node], bool], decomposition: Callable[..., Any]
) -> None:
    """Has Inductor trace `decomposition` in place of each call of `op` that is `wanted`."""

    @functools.cache
    def add_pattern() -> None:
        # Without these, the call stays opaque: slower perhaps, but right.
        with contextlib.suppress(ImportError, AttributeError, TypeError):
            from torch._inductor import pattern_matcher as patterns
            from torch._inductor.fx_passes.post_grad import pass_patterns

            @patterns.register_graph_pattern(
                patterns.CallFunctionVarArgs(op),
                pass_dict=pass_patterns[0],
            )
            def replace(match: Any, *args: Any, **kwargs: Any) -> None:
                if wanted(match.output_node()):
                    _replace(match, functools.partial(decomposition, **kwargs), args)

    def rule(mode: FunctionalTensorMode, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if _is_inductor_loaded():
            add_pattern()
        keep_host_reads_out_of_cuda_graphs()
        return mode.__torch_dispatch__(func, types, args, kwargs)

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)


def fuse_write_when(
    op: Any, wanted: Callable[..., bool], decomposition: Callable[..., None]
) -> None:
    """The same for a guarded write, which must be replaced before it is functionalized."""
    _fused_writes[op] = (wanted, decomposition)


def write_in_loops_with(op: Any, stock_write: Callable[..., None]) -> None:
    """Traces `stock_write` in place of `op` inside `torch.while_loop`.

    Before 2.14 a loop's body is functionalized in C++, which knows no custom write. A kernel that
    the dispatcher could see would also replace `op` outside loops.
    """

    @op.py_impl(torch._C.DispatchKey.Functionalize)
    def kernel(*args: Any, **kwargs: Any) -> None:
        _record_writes_of_loops()
        stock_write(*args, **kwargs)


def keep_host_reads_out_of_cuda_graphs() -> None:
    """Inductor would capture a call that reads a CPU tensor, and replay it with the old value."""
    if torch.version.cuda is not None and _is_inductor_loaded():
        _mark_host_reads_as_unsafe()


def _is_inductor_loaded() -> bool:
    """If it is not, it is not compiling, and importing it would take seconds."""
    return "torch._inductor.compile_fx" in sys.modules


def _replace(match: Any, replacement: Callable[..., Any], args: Sequence[Any]) -> None:
    """Inductor's tracer takes only nodes, and those as a flat list."""
    leaves, spec = tree_flatten([list(arg) if isinstance(arg, list) else arg for arg in args])

    def flat_replacement(*traced: Any) -> Any:
        values = iter(traced)
        filled = [next(values) if isinstance(x, torch.fx.Node) else x for x in leaves]
        return replacement(*tree_unflatten(filled, spec))

    match.replace_by_example(flat_replacement, [x for x in leaves if isinstance(x, torch.fx.Node)])


def _asked_decomposition(op: Any) -> Callable[..., None] | None:
    """`run_decompositions` looks in its table only after a custom write has been wrapped."""
    table = getattr(proxy_tensor.get_proxy_mode(), "decomposition_table", None)
    if table is None:
        # A dict in torch 2.11, and a context variable in 2.12.
        current: Any = getattr(proxy_tensor, "CURRENT_DECOMPOSITION_TABLE", {})
        table = current.get({}) if isinstance(current, contextvars.ContextVar) else current
    return table.get(op)


def _fused_write(
    op: Any, destination: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Callable[..., None] | None:
    # A stock write into a view may copy its whole base.
    if (
        op not in _fused_writes
        or torch.compiler.is_exporting()
        or get_base(destination) is not None
        or _changes_dtype(destination)
    ):
        return None
    wanted, decomposition = _fused_writes[op]
    return decomposition if wanted(*args, **kwargs) else None


def _changes_dtype(tensor: Any) -> bool:
    """Whether the graph took it through `view(dtype)`, which leaves no autograd base."""
    views: Any = torch._C._functionalization
    steps = views.get_view_meta_sequence(tensor.elem)
    return any(isinstance(step, views.view_dtype_ViewMeta) for step in steps)


def _can_be_written_in_place(destination: Tensor) -> bool:
    base = get_base(destination)
    # Inductor's passes skip a node that touches a complex tensor, and then fail to lower it.
    if destination.is_complex() or (base is not None and base.is_complex()):
        return False
    # Inductor loses a custom write through such a view, and converts the values of a fused one.
    if _changes_dtype(destination):
        return False
    if base is None or statically_known_true(base.storage_offset() == 0):
        return True
    # A view that keeps its base's strides is rebuilt as a slice, as if the base had no offset.
    may_be_a_slice = destination.dim() == base.dim() and all(
        statically_known_true(ours == theirs)
        for ours, theirs in zip(destination.stride(), base.stride(), strict=True)
    )
    return _HANDLES_INPUT_OFFSETS and not may_be_a_slice


def _needs_the_host(node: torch.fx.Node) -> bool:
    if getattr(node.target, "namespace", None) != "ext":
        return False
    if node.target is torch.ops.ext.ranges.default and node.kwargs.get("output_size") is None:
        return True
    return any(getattr(each.meta.get("val"), "is_cpu", False) for each in node.all_input_nodes)


@functools.cache
def _mark_host_reads_as_unsafe() -> None:
    """The `cudagraph_unsafe` tag would bar every call of the operator."""
    from torch._inductor import utils

    is_unsafe = utils.is_cudagraph_unsafe_fx_node
    utils.is_cudagraph_unsafe_fx_node = lambda fx_node: (
        _needs_the_host(fx_node) or is_unsafe(fx_node)
    )


@functools.cache
def _lower_symbolic_storage_offsets() -> None:
    """Inductor has no lowering for one and takes it for 0: `cache[1]` would be `cache[0]`."""
    # Imported late, because it takes seconds.
    from torch._inductor.lowering import register_lowering
    from torch._inductor.virtualized import V

    def traced_offset(_tensor: Any) -> Any:
        offset = V.graph.current_node.meta["val"]
        return offset.node.expr if isinstance(offset, torch.SymInt) else offset

    register_lowering(torch.ops.aten.sym_storage_offset.default)(traced_offset)


@functools.cache
def _record_writes_of_loops() -> None:
    """Inductor forgets that a loop writes what it captures, and so may drop or reorder the loop."""
    from torch._higher_order_ops.utils import check_input_alias_and_mutation
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    create = ir.WhileLoop.create

    def create_with_writes(
        cond: Any, body: Any, carried: Any, captured: Any, *args: Any, **kwargs: Any
    ) -> Any:
        groups: Any = V.graph.current_node.args[-2:]
        nodes = [node for group in groups for node in group]
        fakes: Any = [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in nodes]
        positions = check_input_alias_and_mutation(body.graph_module, fakes)[3]
        written = [position - len(carried) for position in positions if position >= len(carried)]
        for position in written:
            captured[position].realize()
            # Whatever reads the old contents must be computed first.
            V.graph.mark_buffer_mutated(captured[position].get_name())
        outputs = create(cond, body, carried, captured, *args, **kwargs)
        loop = next(x for x in reversed(V.graph.operations) if isinstance(x, ir.WhileLoop))
        for position in written:
            buffer: Any = list(loop.additional_inputs or ())[position]
            layout = ir.NoneLayout(device=buffer.get_device())
            loop.mutation_outputs.append(ir.MutationOutput(layout, buffer, loop))
        return outputs

    ir.WhileLoop.create = staticmethod(create_with_writes)  # type: ignore[assignment]
