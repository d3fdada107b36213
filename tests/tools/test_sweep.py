"""The random sweep covers every operator, and times only calls that agree with stock."""

import pytest
import torch

from benchmarks import harness as h
from benchmarks.sweep import cases, operators, points
from benchmarks.timings import Timings
from tests.support.helpers import ROOT

SMALL = 1 << 14


def test_every_public_operator_is_swept():
    lines = (ROOT / "csrc/ops/schemas.inc").read_text().splitlines()
    names = {x.split("(")[0].split(".")[0] for x in lines if "->" in x and x[0].isalpha()}
    assert names == {op.split()[0] for op in operators.OPERATORS}


@pytest.mark.parametrize("op", operators.OPERATORS)
def test_drawn_calls_agree_with_every_stock_recipe(op, set_threads):
    for case in operators.draw_cases([op], 0, 25, SMALL):
        points.check(case.contest(), [1, 2])


def test_an_operator_alone_gets_the_cases_of_the_whole_sweep():
    def names(ops, seed):
        return [str(x) for x in operators.draw_cases(ops, seed, 5, SMALL) if x.op == "array_gather"]

    assert names(["array_gather"], 0) == names(operators.OPERATORS, 0) != names(["array_gather"], 1)


@pytest.mark.parametrize("wrong", [h.DIRECT, "another recipe", cases.REFERENCE])
def test_a_different_result_is_not_timed(wrong, set_threads):
    calls = {
        h.DIRECT: torch.zeros(2).clone,
        h.EAGER: torch.zeros(2).clone,
        wrong: torch.ones(2).clone,
    }
    with pytest.raises(AssertionError, match="different results"):
        points.measure_draw(cases.Described("op", "", lambda: h.Contest(calls)), [1])


def test_speedup_is_over_the_best_recipe():
    timings = Timings({h.DIRECT: [2.0], h.EAGER: [8.0], "index": [1.0], h.LIMIT: [0.5]})
    point = points.Point(cases.Described("op", "", lambda: h.Contest({})), 1, timings)
    assert (point.speedup, point.best_recipe, point.is_slower) == (0.5, "index", True)
