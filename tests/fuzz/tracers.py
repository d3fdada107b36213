"""Runs one generated program eagerly and through a tracer. The two must agree.

A difference is excused only if it remains with our operators taken out, and an exception only if
the same program on stock operators raises the same one.
"""

import collections
import contextlib
import itertools
import logging
import re
import warnings

import torch

import torch_ext
from tests.fuzz import stock_ops
from tests.fuzz.programs import draw_program

TRACERS = ("aot_eager", "inductor", "export")

# The storage offset and the growth of each size, call by call. The first call is the one traced.
CALLS = [
    ((0, 0), (7, 0), (30, 1)),
    ((7, 0), (0, 0), (3, 1)),
    ((12, 0), (40, 0), (0, 1)),
]
VARIANTS = list(itertools.product([False, False, True], CALLS, [False, True], TRACERS))


def check_programs(seeds):
    """How many programs were "right" or "excused" under each tracer."""
    outcomes = collections.Counter()
    for seed in seeds:
        program, variant = draw_program(seed), VARIANTS[seed % len(VARIANTS)]
        ours = _first_difference(program, torch_ext, *variant)
        if ours and not _is_excused(ours, program, variant):
            inference, calls, dynamic, tracer = variant
            setting = f"{tracer}, {dynamic=}, {inference=}, {calls=}, {program.dtype}"
            inputs = f"{program.shapes}, {program.layouts}"
            raise AssertionError(
                f"seed {seed}: {setting}, {inputs}\n{program.source()}ours: {ours}"
            )
        outcomes[variant[-1], "excused" if ours else "right"] += 1
    return outcomes


def _is_excused(ours, program, variant):
    kind, details = ours
    if kind == "error":
        stock = _first_difference(program, stock_ops, *variant)
        return stock is not None and _cause(stock[1]) == _cause(details)
    remaining = _first_difference(program, stock_ops.WITHOUT_WRITES, *variant)
    return remaining is not None and remaining[0] == kind


def _cause(details):
    """An error's type and first lines, less its numbers and the names of a node's inputs."""
    return re.sub(
        r"\d+|n\.args\[0\]=\w+, placeholders=\{.*?\}", "", "\n".join(details.splitlines()[:2])
    )


def _first_difference(program, ops, inference, calls, dynamic, tracer):
    """The kind of difference and its details, or None."""
    function, traced = program.function(ops), None
    with torch.inference_mode(inference), _quiet_and_uncached():
        for offset, growth in calls:
            if growth and not dynamic:
                growth = 0
            try:
                expected = _observe(function, program, offset, growth)
            except (RuntimeError, IndexError, ValueError):
                if growth:
                    continue  # the program holds a size
                raise
            try:
                traced = traced or _trace(function, program.inputs(offset)[0], dynamic, tracer)
                actual = _observe(traced, program, offset, growth)
            except Exception as error:
                if growth and tracer == "export" and "Guard failed" in str(error):
                    continue  # export fixed a size, and says so
                return "error", f"at offset {offset}: {type(error).__name__}: {str(error)[:2000]}"
            for kind, value in expected.items():
                # An exported program does not promise that its results are views of its inputs.
                if actual[kind] != value and (kind, tracer) != ("aliases", "export"):
                    return kind, f"at offset {offset}: {actual[kind]} is not {value}"
    return None


def _observe(function, program, offset, growth):
    args, memories = program.inputs(offset, growth)
    results = function(*args)
    places = [memory.untyped_storage().data_ptr() for memory in memories]
    return {
        "memory": [memory.tolist() for memory in memories],
        "results": [(x.dtype, x.tolist()) for x in results],
        "aliases": [x.untyped_storage().data_ptr() in places for x in results],
    }


def _trace(function, args, dynamic, tracer):
    if tracer != "export":
        torch.compiler.reset()
        return torch.compile(function, backend=tracer, fullgraph=True, dynamic=dynamic)

    class Module(torch.nn.Module):
        def forward(self, a, b, slot, slots):
            return function(a, b, slot, slots)

    auto = [[torch.export.Dim.AUTO] * x.dim() for x in args[:2]]
    shapes = (*auto, None, None) if dynamic else None
    return torch.export.export(Module(), args, dynamic_shapes=shapes).run_decompositions().module()


@contextlib.contextmanager
def _quiet_and_uncached():
    """Loops without vectors compile in half the time, and the faults sought are in the graph."""
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            torch._inductor.config.patch({"fx_graph_cache": False, "cpp.simdlen": 1}),
            torch._functorch.config.patch(enable_autograd_cache=False),
        ):
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", "torch_ext")
            yield
    finally:
        logging.disable(logging.NOTSET)
