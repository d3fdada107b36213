"""Keeps a tracer from changing the Python state of an array that will outlive the trace."""

from typing import NoReturn

import torch
from torch import Tensor

from torch_ext._compiler.scopes import is_fake, traced_depth

CROSSING = "enter or leave a traced branch, loop or program"


class Origin:
    """Where an array without a capacity was made: how deep in traced code, and if without data."""

    def __init__(self, made_there: Tensor) -> None:
        self.depth = traced_depth()
        self.is_fake = is_fake(made_there)

    def is_outside_trace(self, value: Tensor | None = None) -> bool:
        """`value` is what is being written. Without one, a new tensor shows a fake tracer."""
        if traced_depth() > self.depth:
            return True
        if self.is_fake or torch.compiler.is_dynamo_compiling():
            return False
        return is_fake(torch.empty(0) if value is None else value)

    def check_can_change(self, op: str, value: Tensor | None = None) -> None:
        """No graph could repeat the change from one run to the next."""
        if self.is_outside_trace(value):
            refuse(op, "change in a traced loop, branch or export, unless it was made there")


def refuse(op: str, action: str) -> NoReturn:
    cause = f"{op}: an array without a capacity cannot {action}"
    # On one line: for an error in a loop's body, torch 2.11 shows this line and not the message.
    raise RuntimeError(f"{cause}; give it a capacity")
