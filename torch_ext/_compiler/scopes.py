"""Tells how deep the tracer is in code that is traced once and run many times.

Python state, such as the length of a growing `TensorArray`, must not change there.
"""

from typing import Any

import torch

from torch_ext._core import private
from torch_ext._core.constants import constant_while_tracing

_REPEATED = ("while_loop", "scan", "map", "cond")


def traced_depth() -> int:
    """Counts one for an export, and one for each enclosing body of a loop or a branch."""
    return _is_exporting() + (_count_bodies() if torch.compiler.is_dynamo_compiling() else 0)


def is_fake(tensor: torch.Tensor) -> bool:
    """Whether it is a `FakeTensor`. Dynamo hides those from the code that it traces."""
    return not torch.compiler.is_dynamo_compiling() and hasattr(tensor, "fake_mode")


@constant_while_tracing
def _is_exporting() -> bool:
    """Runs untraced, since torch 2.11's Dynamo answers True under `torch.compile` too."""
    return torch.compiler.is_exporting()


@constant_while_tracing
def _count_bodies() -> int:
    count = 0
    with private.or_warn("a growing TensorArray in a loop gets PyTorch's error"):
        from torch._dynamo.symbolic_convert import InstructionTranslator

        tracer: Any = InstructionTranslator.current_tx().output.current_tracer
        while tracer is not None:
            count += any(
                word in getattr(tracer.source_target, "__name__", "") for word in _REPEATED
            )
            tracer = tracer.parent
    return count
