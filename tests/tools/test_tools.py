"""The benchmark harness and its command line."""

import dataclasses
import functools
import json
import re

import pytest
import torch

from benchmarks import harness, measure, scaling
from benchmarks.__main__ import COMMANDS, main
from benchmarks.cases import CASES, array, gather, inputs, shard, stack, unbind
from benchmarks.jobs import loaders
from benchmarks.operators import command, report
from benchmarks.operators.results import Result, run_case
from benchmarks.report import record, save
from benchmarks.sweep import draws, points
from benchmarks.sweep import report as sweep_report
from benchmarks.timings import Timings
from tests.support.helpers import run_python


def test_harness_refuses_to_time_different_results():
    contest = harness.Contest(
        {harness.DIRECT: lambda: torch.tensor(-0.0), harness.EAGER: lambda: torch.tensor(0.0)}
    )
    with pytest.raises(AssertionError, match="different results"):
        run_case(harness.Case("group", "name", lambda: contest), 2, compiled=False)


def test_harness_sees_a_temporary():
    megabytes = (
        measure.peak_extra_bytes(lambda: torch.ones(64 << 20, dtype=torch.uint8).clone()) / 2**20
    )
    assert 56 < megabytes < 72


def test_report_lists_a_missed_target():
    case = harness.Case("group", "name", dict, (harness.Target(harness.DIRECT, harness.EAGER, 3),))
    seconds = {harness.DIRECT: [1.0, 1.0], harness.EAGER: [2.0, 2.0]}
    result = Result(case, Timings(seconds), dict.fromkeys(seconds, 0))
    assert "torch_ext is 2.00x torch, short of 3x" in report.markdown([result])


@pytest.mark.slow
def test_a_case_of_each_group_runs():
    first_of_group = {case.group: case for case in reversed(CASES) if case.device == "cpu"}
    results = [run_case(case, 2, compiled=False) for case in first_of_group.values()]
    assert all(f"### {group}" in report.markdown(results) for group in first_of_group)


@pytest.fixture
def small_and_untimed(monkeypatch):
    """Leaves out what needs a GPU or takes long: the timers, Inductor and the size of inputs."""

    def call_each(calls, rounds, make_timer=None):
        for call in calls.values():
            call()
        return Timings({name: [1.0] * rounds for name in calls})

    def make_small(shape, *args):
        return inputs.make([min(size, 8) for size in shape], *args)

    monkeypatch.setattr(measure, "time_on_gpu", call_each)
    monkeypatch.setattr(measure, "time_interleaved", call_each)
    monkeypatch.setattr(measure, "peak_extra_gpu_bytes", lambda call: 0)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    for family in (array, gather, stack, unbind):
        monkeypatch.setattr(family, "make", make_small)
    random_ids = shard.random_ids
    monkeypatch.setattr(shard, "random_ids", lambda count, dtype: random_ids(64, dtype))


@pytest.mark.parametrize("case", [x for x in CASES if x.device == "cuda"], ids=str)
@pytest.mark.slow
def test_contenders_of_a_cuda_case_run_and_agree_on_the_cpu(case, small_and_untimed):
    def prepare_on_cpu():
        with torch.device("cpu"):
            return case.prepare()

    result = run_case(dataclasses.replace(case, prepare=prepare_on_cpu), 2, compiled=True)
    assert {name for x in case.targets for name in (x.ours, x.peer)} <= set(result.timings.seconds)
    assert f"| {case.name} |" in report.markdown([result])


@pytest.mark.parametrize(
    ("layout", "share"), [("", 1), ("transposed", 1), ("cropped", 1), ("every other", 1.5)]
)
def test_limit_counts_the_gaps_that_are_read(layout, share):
    source = inputs.make((4, 64), torch.bfloat16, layout)
    assert harness.equivalent_copy_bytes(source) == share * source.nbytes


@pytest.fixture
def run_benchmarks(tmp_path, monkeypatch):
    """Runs the command on cases that call `before[name]` and then pass."""

    def run(**before):
        def prepare(name):
            before[name]()
            return harness.Contest(
                dict.fromkeys([harness.DIRECT, harness.EAGER], torch.ones(1).neg)
            )

        cases = [harness.Case("group", name, functools.partial(prepare, name)) for name in before]
        monkeypatch.setattr(command, "CASES", cases)
        # The tests do not depend on matplotlib.
        monkeypatch.setattr(command, "write_plot", lambda path, *_: path.touch())
        return main(["operators", "--rounds", "2", "--out", str(tmp_path)])

    return run


def saved_names(folder):
    saved = json.loads((folder / "results.json").read_text())
    return [[case["name"] for case in saved[key]] for key in ("cases", "failed", "not_run")]


def test_benchmarks_save_after_each_case_into_three_files(run_benchmarks, tmp_path):
    seen = []
    assert run_benchmarks(first=list, second=lambda: seen.extend(saved_names(tmp_path))) == 0
    assert seen == [["first"], [], ["second"]]
    assert {x.name for x in tmp_path.iterdir()} == {"results.md", "results.json", "speedup.png"}


def test_benchmarks_list_an_error_and_go_on(run_benchmarks, tmp_path, capsys):
    assert run_benchmarks(bad=lambda: 1 / 0, good=list) == 1
    assert saved_names(tmp_path) == [["good"], ["bad"], []]
    assert "- group, bad: ZeroDivisionError" in (tmp_path / "results.md").read_text()
    assert capsys.readouterr().out.splitlines()[-1].startswith("1 of 2 cases timed, 1 failed")


def test_interrupted_benchmarks_report_what_they_have(run_benchmarks, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    assert run_benchmarks(first=list, second=interrupt, third=list) == 1
    assert saved_names(tmp_path) == [["first"], [], ["second", "third"]]
    assert (tmp_path / "speedup.png").exists()


def test_compare_gives_the_change_in_speed_and_in_speedup(tmp_path, capsys):
    def saved(stem, ours, stock, *names):
        timings = Timings({harness.DIRECT: [ours], harness.EAGER: [stock]})
        save(tmp_path / stem, "", cases=[record("group", name, timings) for name in names])
        return str(tmp_path / f"{stem}.json")

    assert main(["compare", saved("old", 1.0, 4.0, "a"), saved("new", 2.0, 8.0, "a", "b")]) == 0
    printed = capsys.readouterr().out
    assert re.findall(r"Geometric mean: (.*)", printed) == ["0.500", "1.000"]
    assert printed.endswith("Cases in both files: 1. In only one: 1.\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: COMMAND"),
        (["operators", "-k", "absent"], "no case matches 'absent'"),
        (["scaling", "--", "-k"], "unrecognized arguments"),
        (["sweep", "--most-bytes=1"], "--most-bytes must be at least 128"),
        (["compare", "absent.json", "absent.json"], "must be the JSON of a run"),
    ],
)
def test_benchmarks_explain_a_bad_argument(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", COMMANDS)
def test_benchmark_command_gives_its_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: python -m benchmarks {name} ")


@pytest.mark.parametrize("name", ["gpu-check", "compare", "import"])
def test_benchmark_command_does_not_import_torch(name):
    imports = run_python("-X", "importtime", "-m", "benchmarks", name, "--help").stderr
    assert "benchmarks.options" in imports and "torch" not in imports.split()


@pytest.mark.parametrize(
    "change",
    [lambda x: [x + 1], lambda x: [x.T], lambda x: [x.float()], lambda x: (x,)],
    ids=["values", "strides", "dtype", "structure"],
)
def test_loaders_with_different_batches_are_not_timed(change):
    batch = torch.zeros(2, 2, dtype=torch.int32)
    job = loaders.Job("", dict, 1, 1, ours=lambda _: change(batch), stock=lambda _: [batch])
    with pytest.raises(AssertionError, match="different results"):
        loaders.compare_loaders(job, [0], workers=0)


def test_sweep_draws_the_same_cases_over_all_its_ranges():
    cases = draws.draw_cases(0, 480)
    assert cases == draws.draw_cases(0, 480) != draws.draw_cases(1, 480)
    counts, sizes = sorted(x.count for x in cases), sorted(x.nbytes for x in cases)
    assert counts[0] == 1 and 3000 < counts[-1] <= 4096
    assert 64 <= sizes[0] < 128 and 128 << 20 < sizes[-1] <= 256 << 20
    assert {x.family for x in cases} == set(draws.LAYOUTS)
    assert {x.width for x in cases} == {1, 2, 4, 8, 16}
    assert {len(x.dtypes) for x in cases} == {1, 2}


def test_sweep_runs_and_lists_a_case_under_a_floor(set_threads):
    cases = draws.draw_cases(0, 6, most_bytes=1 << 16)
    measured = [point for draw in cases for point in points.measure_draw(draw, [1])]
    timings = Timings({harness.DIRECT: [2.0], harness.EAGER: [1.0], harness.LIMIT: [1.0]})
    slow = dataclasses.replace(measured[0], timings=timings)
    assert f"| {cases[0]} | 1 | 0.50 |" in sweep_report.markdown([slow, *measured[1:]])


@pytest.mark.parametrize("job", scaling.JOBS, ids=lambda job: job.name)
def test_scaling_job_agrees_with_stock(job):
    contest = job.prepare(50)
    harness.check_equal(contest)
    assert set(contest.calls) == {harness.DIRECT, harness.EAGER}
