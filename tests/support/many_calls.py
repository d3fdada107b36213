"""Many calls in one module, since each graph that becomes C++ takes seconds to compile."""

import contextlib
import dataclasses
from collections.abc import Callable

import torch

from tests.support.entries import Sample
from tests.support.helpers import assert_same_bits, moved, tensors_in


@dataclasses.dataclass
class Case:
    name: str
    function: Callable
    sample: Sample
    has_dynamic_sizes: bool = False

    def tensors(self):
        return tensors_in((self.sample.args, self.sample.kwargs))

    def run(self, tensors):
        """The tensors that it returns, less an `out`, when given `tensors` for its own."""
        given = iter(tensors)
        args = [_substitute(x, given) for x in self.sample.args]
        kwargs = {name: _substitute(x, given) for name, x in self.sample.kwargs.items()}
        results = self.function(*args, **kwargs)
        return [] if "out" in kwargs else tensors_in(results)


def _substitute(argument, tensors):
    """Dynamo takes much longer over `tree_map`."""
    if isinstance(argument, list):
        return [_substitute(each, tensors) for each in argument]
    return next(tensors) if isinstance(argument, torch.Tensor) else argument


class ManyCalls(torch.nn.Module):
    """Takes the tensors of all its cases, and returns all their results, as flat lists."""

    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.counts = [len(case.tensors()) for case in cases]

    def inputs(self):
        return [x for case in self.cases for x in moved(case.tensors(), "cpu")]

    def each_case(self, inputs):
        start = 0
        for case, count in zip(self.cases, self.counts, strict=True):
            yield case, inputs[start : start + count]
            start += count

    def dynamic_dims(self):
        """For each input."""
        tensors = [(case, x) for case in self.cases for x in case.tensors()]
        return [range(x.dim() if case.has_dynamic_sizes else 0) for case, x in tensors]

    def forward(self, *inputs):
        return [x for case, tensors in self.each_case(inputs) for x in case.run(tensors)]

    def differences_from_eager(self, results, inputs):
        """By the name of each case whose results, or whose inputs afterwards, are not eager's."""
        differences, remaining = {}, iter(results)
        for case, ours in self.each_case(inputs):
            theirs = moved(case.tensors(), "cpu")
            expected = case.run(theirs)
            try:
                assert_same_bits(([next(remaining) for _ in expected], ours), (expected, theirs))
            except AssertionError as error:
                differences[case.name] = str(error)
        assert next(remaining, None) is None
        return differences


@contextlib.contextmanager
def operators_called():
    """Gives a set, which afterwards has the name of each operator that the dispatcher ran."""
    names = set()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield names
    names.update(event.name for event in profile.events())
