"""Draws a program that mixes our operators with stock views, copies, writes and moves.

It is Python source over `ops`, which is either torch_ext or `stock_ops`. Each line is run as it
is drawn, so the next can be fitted to the shapes so far.
"""

import dataclasses
import math
import random

import torch

import torch_ext

PARAMETERS = "a, b, slot, slots"
MOST_ROWS = 16
MOST_ELEMENTS = 400
SPARE_ELEMENTS = 64

# How an input of a shape is cut from memory that starts at its offset.
LAYOUTS = {
    "contiguous": lambda memory, shape: memory[: math.prod(shape)].view(shape),
    "permuted": lambda memory, shape: LAYOUTS["contiguous"](memory, shape[::-1]).permute(
        *reversed(range(len(shape)))
    ),
    "cropped": lambda memory, shape: LAYOUTS["contiguous"](memory, (*shape[:-1], shape[-1] + 2))[
        ..., :-2
    ],
}


@dataclasses.dataclass
class Program:
    dtype: torch.dtype
    shapes: list
    layouts: list
    lines: list = dataclasses.field(default_factory=list)

    def source(self):
        return "\n    ".join([f"def forward({PARAMETERS}):", *self.lines]) + "\n"

    def function(self, ops):
        names = {"torch": torch, "ops": ops, "__name__": __name__}
        exec(self.source(), names)
        return names["forward"]

    def inputs(self, offset=0, growth=0):
        """The arguments, and all the memory behind the two that may be written."""
        memories, tensors = [], []
        for number, (shape, layout) in enumerate(zip(self.shapes, self.layouts, strict=True)):
            shape = [size + growth for size in shape]
            count = 2 * math.prod(shape) + SPARE_ELEMENTS
            memories.append((torch.arange(count) + 500 * number).to(self.dtype))
            tensors.append(LAYOUTS[layout](memories[-1][offset:], shape))
        slots = torch.arange(MOST_ROWS) * 3 + offset
        return (*tensors, torch.tensor(offset + 1), slots), memories


def draw_program(seed):
    rng = random.Random(seed)
    shapes = [[rng.randint(2, 5) for _ in range(rng.randint(2, 3))] for _ in range(2)]
    if rng.random() < 0.5:
        shapes[1] = shapes[0]  # so that one input can be a backup of the other
    layouts = rng.choices(list(LAYOUTS), [4, 1, 1], k=2)
    program = Program(rng.choice([torch.float] * 3 + [torch.int32, torch.half]), shapes, layouts)
    writer = _Writer(rng, program)
    anywhere = [writer.view, writer.stock_write, *[writer.copy, writer.move] * 2]
    for _ in range(rng.randint(1, 3)):
        for _ in range(rng.randint(0, 3)):
            writer.try_step(rng.choice([writer.view] * 2 + anywhere))
        writer.try_step(writer.write)
    for _ in range(rng.randint(0, 3)):
        writer.try_step(rng.choice(anywhere))
    returned = rng.sample(writer.names, min(len(writer.names), rng.randint(1, 3)))
    returned = [name + rng.choice(["", "", " + 3", ".clone()"]) for name in returned]
    program.lines.append(f"return {', '.join(returned)}, slot + 1")
    return program


class _Writer:
    def __init__(self, rng, program):
        self.rng, self.program, self.names = rng, program, ["a", "b"]
        self.written = ["a"]  # the latest, which a move favours
        arguments = zip(PARAMETERS.split(", "), program.inputs()[0], strict=True)
        self.values = {"torch": torch, "ops": torch_ext, **dict(arguments)}

    def try_step(self, step):
        """Adds a line about a tensor, most often a recent one, unless eager code refuses it."""
        for _ in range(8):
            favoured = self.written if step == self.move else self.names[-1:]
            x = self.rng.choice(self.names + favoured * len(self.names))
            tensor = self.values[x]
            if tensor.dim() == 0:
                continue
            line = step(x, self.rng.randrange(tensor.dim()))
            try:
                result = eval(line, self.values)
            except (RuntimeError, IndexError, ValueError):
                continue
            if step in (self.write, self.stock_write, self.move):
                self.program.lines.append(line)
                self.written = [x]
                return
            if 0 < result.numel() <= MOST_ELEMENTS:
                self.names.append(name := f"v{len(self.names)}")
                self.values[name] = result
                self.program.lines.append(f"{name} = {line}")
                return

    def view(self, x, d):
        at = self.rng.randrange(self.values[x].shape[d])
        before = ":, " * d
        return self.rng.choice(
            [
                *[f"{x}.select({d}, {at})", f"{x}[{before}1:]"] * 3,
                f"{x}.select({d}, -1)",
                f"{x}[{before}:-1]",
                f"{x}[{before}{at}::2]",
                f"{x}.transpose(0, -1)",
                f"{x}.unsqueeze({d})",
                f"{x}.view(-1)",
                f"{x}.reshape(-1, {x}.shape[-1])",
                f"{x}.diagonal()",
                f"{x}.detach()",
                f"{x}.chunk(2, {d})[-1]",
                f"ops.unbind({x}, {d})[{at}]",
            ]
        )

    def copy(self, x, d):
        y = self.like(x, self.values[x].shape)
        return self.rng.choice(
            [
                *[f"{x}.clone()"] * 4,
                f"{x}.contiguous()",
                *[f"{x} + 1", f"{x} + {y}"] * 2,
                f"torch.zeros_like({x})",
                f"torch.cat([{x}, {y}], {d})",
                f"{x} + ops.range({x}.shape[-1]).to({x}.dtype)",
                f"ops.stack([{x}], {d})",
                f"ops.stack([{x}, {y}], {d})",
                f"ops.cat([{x}], {d})",
                f"ops.cat([{x}, {y}.narrow({d}, 0, 1)], {d})",
                f"ops.unbind_copy({x}, {d})[-1]",
                f"ops.shard_range({x}.long(), 3, 30)[0].to({x}.dtype)",
                f"ops.array_read({x}, {self.index(x, d)})",
                f"ops.array_read_rows({x}, {self.index(x, d, per_row=True)})",
                f"ops.array_gather({x}, {self.indices(x, d, self.rng.randint(1, 4))})",
            ]
        )

    def stock_write(self, x, d):
        y = self.like(x, self.values[x].shape)
        return self.rng.choice(
            [
                f"{x}.add_(1)",
                f"{x}.copy_({y} + 2)",
                f"{x}.index_fill_({d}, slots[:1] % {x}.shape[{d}], 7)",
            ]
        )

    def move(self, x, d):
        """A stock write that reorders, shifts or backs up what `x` holds."""
        y, size, before = self.like(x, self.values[x].shape), f"{x}.shape[{d}]", ":, " * d
        order = f"((torch.arange({size}) + slot) % {size})"
        earlier, later = f"{x}[{before}:-1]", f"{x}[{before}1:]"
        ending = self.rng.choice([".clone()", " + 1"])
        reorders = [f"{x}[{before}{order}]", f"{x}.index_select({d}, {order})", f"{x}.flip({d})"]
        return self.rng.choice(
            [
                *(f"{x}.copy_({reordered})" for reordered in reorders),
                f"{x}.copy_({x}.transpose(0, -1){ending})",
                f"{x}.index_copy_({d}, {order}, {x}{ending})",
                f"{x}.copy_({x}.roll(1, {d}))",
                f"{later}.copy_({earlier}{ending})",
                f"{earlier}.copy_({later}{ending})",
                *[f"{y}.copy_({x})", f"{x}.copy_({y})"] * 2,
                f"{y}[:].copy_({x}[:])",
                f"{y}[-1].copy_({x}[0].clone())",
            ]
        )

    def write(self, x, d):
        shape = self.values[x].shape
        value = self.like(f"{x}.select({d}, 0)", shape[:d] + shape[d + 1 :])
        values = self.like(f"{x}.flip({d})", shape) + f".narrow({d}, 0, 2)"
        ending = self.rng.choice(["", ".clone()", " + 100", " + 100"])
        value, values = value + ending, values + ending
        if self.program.dtype != torch.half and self.rng.random() < 0.1:
            other = torch.int32 if self.program.dtype == torch.float else torch.float
            x, value, values = (f"({each}).view({other})" for each in (x, value, values))
        parts = f"[({value}), {x}.select({d}, -1)] * {shape[d]}"
        rolled = f"[{x}.narrow({d}, 1, {x}.shape[{d}] - 1), ({value}).unsqueeze({d})]"
        return self.rng.choice(
            [
                *[f"ops.array_write({x}, {self.index(x, d, value)})"] * 3,
                f"ops.array_write_rows({x}, {self.index(x, d, value, per_row=True)})",
                *[f"ops.array_scatter({x}, {self.indices(x, d, 2, values)})"] * 2,
                f"ops.stack(({parts})[:{shape[d]}], {d}, out={x})",
                f"ops.cat({rolled}, {d}, out={x})",
            ]
        )

    def like(self, default, shape):
        alike = [name for name in self.names if self.values[name].shape == shape]
        return self.rng.choice([default, *alike])

    def index(self, x, d, value=None, per_row=False):
        """The arguments after the array."""
        return self.arguments(x, d, f"slots[: {x}.shape[0]]" if per_row else "slot", value)

    def indices(self, x, d, count, values=None):
        """The same for many slots, of which some may be named twice."""
        per_row = f"(slots[: {x}.shape[0], None] + slots[:{count}])"
        return self.arguments(x, d, self.rng.choice([f"slots[:{count}]", per_row]), values)

    def arguments(self, x, d, slot, value):
        """An index that may be dropped can be one too large."""
        drops = self.rng.random() < 0.3
        index = f"{slot} % ({x}.shape[{d}] + {int(drops)})"
        return ", ".join([index, *filter(None, [value]), str(d), *['out_of_range="drop"'] * drops])
