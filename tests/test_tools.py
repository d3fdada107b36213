"""The demo, the benchmark harness and the code in the docs."""

import re

import pytest
import torch

from benchmarks import harness, measure, report
from benchmarks.cases import CASES
from tests.helpers import ROOT, run_python

PAGES = [
    x for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in x.read_text()
]


def test_demo_agrees_with_stock():
    assert "identical to stock" in run_python("examples/demo.py", PYTHONPATH=ROOT).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_in_the_docs_runs(page):
    snippets = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})


def test_harness_refuses_to_time_different_results():
    contest = harness.Contest(
        {harness.DIRECT: lambda: torch.tensor(-0.0), harness.EAGER: lambda: torch.tensor(0.0)}
    )
    with pytest.raises(AssertionError, match="different results"):
        harness.run_case(harness.Case("group", "name", lambda: contest), 2, compiled=False)


def test_harness_sees_a_temporary():
    megabytes = (
        measure.peak_extra_bytes(lambda: torch.ones(64 << 20, dtype=torch.uint8).clone()) / 2**20
    )
    assert 56 < megabytes < 72


def test_report_lists_a_missed_target():
    case = harness.Case("group", "name", dict, (harness.Target(harness.DIRECT, harness.EAGER, 3),))
    seconds = {harness.DIRECT: [1.0, 1.0], harness.EAGER: [2.0, 2.0]}
    result = harness.Result(case, seconds, dict.fromkeys(seconds, 0))
    assert "torch_ext is 2.00x torch, short of 3x" in report.markdown([result])


def test_a_case_of_each_group_runs():
    first_of_group = {case.group: case for case in reversed(CASES) if case.device == "cpu"}
    results = [harness.run_case(case, 2, compiled=False) for case in first_of_group.values()]
    assert all(f"### {group}" in report.markdown(results) for group in first_of_group)
