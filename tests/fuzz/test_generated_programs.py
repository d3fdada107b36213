"""The first programs of tests/fuzz; `make fuzz` runs thousands."""

import pytest

from tests.fuzz.tracers import TRACERS, VARIANTS, check_programs
from torch_ext._compiler.writes import view_metadata
from torch_ext._compiler.writes.variants import ViewMetadata

pytestmark = pytest.mark.slow


def test_each_program_gives_eager_results_under_its_tracer():
    outcomes = check_programs(range(len(VARIANTS) // 2, len(VARIANTS)))
    assert all(outcomes[tracer, "right"] > 2 * outcomes[tracer, "excused"] for tracer in TRACERS)


def test_planted_fault_is_found(monkeypatch):
    monkeypatch.setattr(
        view_metadata, "ViewMetadata", lambda offset, *layout: ViewMetadata(0, *layout)
    )
    with pytest.raises(AssertionError, match=r"ours: \('(memory|results)'"):
        check_programs(range(0, 90, len(TRACERS)))
