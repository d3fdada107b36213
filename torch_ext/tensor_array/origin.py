"""Keeps traced code from changing an array without a capacity that was made outside it.

Such an array's length is Python state. A loop's body or an exported program is traced once and run
many times, so it would change that state only once.
"""

from typing import NoReturn

import torch
from torch import Tensor

from torch_ext._compiler.scopes import is_fake, traced_depth

CROSSING = "enter or leave a traced branch, loop or program"


class Origin:
    """Where an array was made: its `traced_depth`, and whether its tensors were fake."""

    def __init__(self, made_there: Tensor) -> None:
        self.depth = traced_depth()
        self.is_fake = is_fake(made_there)

    def is_outside_trace(self, value: Tensor | None = None) -> bool:
        """Whether the array was made outside the code that is being traced.

        `value` is the tensor being written. Without it, a new tensor reveals any `FakeTensorMode`.
        """
        if traced_depth() > self.depth:
            return True
        if self.is_fake or torch.compiler.is_dynamo_compiling():
            return False
        return is_fake(torch.empty(0) if value is None else value)

    def check_can_change(self, op: str, value: Tensor | None = None) -> None:
        """Raises if a traced graph would have to repeat the change on every run."""
        if self.is_outside_trace(value):
            raise_needs_capacity(
                op, "change in a traced loop, branch or export, unless it was made there"
            )


def raise_needs_capacity(op: str, action: str) -> NoReturn:
    cause = f"{op}: an array without a capacity cannot {action}"
    # Keep the advice on the `raise` line: in a loop's body, torch 2.11 shows that line of source
    # instead of the message.
    raise RuntimeError(f"{cause}; give it a capacity")
