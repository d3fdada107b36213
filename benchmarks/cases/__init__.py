"""One file of cases per operator family."""

from benchmarks.cases import array, graphs, range, ranges, shard, stack, unbind

CASES = [
    *stack.CASES,
    *unbind.CASES,
    *shard.CASES,
    *range.CASES,
    *ranges.CASES,
    *array.CASES,
    *graphs.CASES,
]
