"""A device assertion ends a process's use of the GPU, so each gets a process of its own."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.helpers import run_python
from tests.support.opinfos import FAMILIES

PROGRAM = """
import torch
from torch_ext import *
torch.set_default_device("cuda")
t, ones = torch.tensor, torch.ones
try:
    {}
    print("returned", flush=True)
finally:
    torch.cuda.synchronize()
"""


CASES = [case for family in FAMILIES for case in family.device_assertions]


@pytest.fixture(scope="module")
def outcomes():
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda x: run_python("-c", PROGRAM.format(x.code), check=False), CASES)
        return dict(zip(CASES, runs, strict=True))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code)
def test_bad_value_trips_one_assertion_that_names_it(outcomes, case):
    finished = outcomes[case]
    assert finished.stdout.startswith("returned") or not case.returns_first
    assert "device-side assert triggered" in finished.stderr  # not an illegal address
    (assertion,) = re.findall(r"Assertion `(ext::.*)` failed", finished.stderr)
    assert case.text in assertion
