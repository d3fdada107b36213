"""The Autograd and ADInplaceOrView kernels in Python, mirroring `csrc/autograd/`.

They compute gradients, raise where a gradient would be lost, and bump version counters.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from torch_ext._core import checks
from torch_ext._core.registry import Kind, Operator
from torch_ext._integrations import fallback

_library = torch.library.Library("ext", "IMPL")


def register(operator: Operator) -> None:
    def at(key: str, kernel: Callable[..., Any]) -> None:
        def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
            return kernel(operator, keys, args, kwargs)

        _library.impl(operator.op, run, key, with_keyset=True)

    if operator.kind is Kind.VIEW:  # the ATen views that it calls do their own tracking
        for key in ("Autograd", "ADInplaceOrView", "Functionalize"):
            at(key, _run_decomposition)
        return
    rules = {None: _run_non_differentiable, "decomposition": _differentiate_decomposition}
    for key in ("Autograd", "AutogradNestedTensor"):
        at(key, rules.get(operator.gradient, _differentiate_linear))  # type: ignore[arg-type]
    if operator.kind is not Kind.FUNCTION:
        at("ADInplaceOrView", _track_writes)


def _needs_grad(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def _has_tangent(tensor: Tensor) -> bool:
    return not tensor.is_nested and forward_ad.unpack_dual(tensor).tangent is not None


def _below_autograd(operator: Operator, keys: Any, args: Any, kwargs: Any) -> Any:
    writes = operator.kind is not Kind.FUNCTION
    guards = torch._C
    with (
        guards._AutoDispatchBelowAutograd()
        if writes
        else guards._AutoDispatchBelowADInplaceOrView()
    ):
        return operator.op.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)


def _run_decomposition(operator: Operator, keys: Any, args: Any, kwargs: Any) -> Any:
    return fallback.run(operator, *args, **kwargs)


def _run_non_differentiable(operator: Operator, keys: Any, args: Any, kwargs: Any) -> Any:
    subject = "the out= form" if "out" in fallback.written_names(operator) else "the operator"
    for name, tensor in fallback.named_tensors(operator, args, kwargs):
        if _needs_grad(tensor):
            fault, advice = "requires grad", " or use torch.no_grad()"
        elif _has_tangent(tensor):
            fault, advice = "has a forward-mode tangent", ""
        else:
            continue
        # An index that requires grad is floating-point, and that error is the more useful one.
        operator.check(*args, **kwargs)
        raise RuntimeError(
            f"{operator.name_in_errors}: {name} {fault}, but {subject} is not differentiable; "
            f"detach it{advice}"
        )
    return _below_autograd(operator, keys, args, kwargs)


def _differentiate_decomposition(operator: Operator, keys: Any, args: Any, kwargs: Any) -> Any:
    tensors = [tensor for _, tensor in fallback.named_tensors(operator, args, kwargs)]
    is_differentiated = any(_needs_grad(x) or _has_tangent(x) for x in tensors)
    run = _run_decomposition if is_differentiated else _below_autograd
    return run(operator, keys, args, kwargs)


class _Linear(_SingleLevelFunction):
    """Attaches the derivatives of a linear operator to a result that is already computed.

    An ordinary `autograd.Function` cannot run inside a kernel, so this is a single-level one.
    """

    @staticmethod
    def forward(data: Tensor, index: Tensor, finished: list[Tensor], *rules: Any) -> Tensor:
        # The result comes in a list. As a tensor argument, autograd would return a view of it.
        return finished.pop()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        _, index, _, ctx.apply_to, ctx.transpose = inputs
        ctx.save_for_backward(index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.transpose(grad, *ctx.saved_tensors), *[None] * 4

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        with forward_ad._set_fwd_grad_enabled(True):  # so that outer transforms see this call
            return ctx.apply_to(tangent)


def _differentiate_linear(operator: Operator, keys: Any, args: Any, kwargs: Any) -> Any:
    results = _below_autograd(operator, keys, args, kwargs)
    data = args[0]
    if not (_needs_grad(data) or _has_tangent(data)):
        return results
    first, *others = (results,) if isinstance(results, Tensor) else results
    rule: Any = operator.gradient
    index, apply_to, transpose = rule(results, *args, **kwargs)
    with enable_single_level_autograd_function():
        first = _Linear.apply(data, index, [first], apply_to, transpose)  # type: ignore[attr-defined]
    return (first, *others) if others else first


def _track_writes(operator: Operator, keys: Any, args: Any, kwargs: Any) -> Any:
    names = fallback.written_names(operator)
    written = [x for x in fallback.named_tensors(operator, args, kwargs) if x[0] in names]
    for name, tensor in written:
        checks.check_dense(operator.name_in_errors, name, tensor)
        if tensor.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"{operator.name_in_errors}: {name} is an inference tensor; "
                "it can be written only in inference mode"
            )
    with torch._C._AutoDispatchBelowADInplaceOrView():
        below = keys & torch._C._after_ADInplaceOrView_keyset
        result = operator.op.redispatch(below, *args, **kwargs)
    torch.autograd.graph.increment_version([tensor for _, tensor in written])
    return result
