"""A device assertion ends a process's use of the GPU, so each gets a process of its own."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import run_python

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

CASES = {
    "shard_index(t([0, 6, 7]), 7, 3, 2)": "ext::shard_index: input.flatten()[2] is 7, outside [0, 6]",
    "shard_index((-ones(10**7).int())[::2], 7, 3, 2)": "] is -1, outside [0, 6]",
    "array_write(ones(3, 10**6), t(-1), ones(10**6))": "ext::array_write: index is -1, outside [0, 3)",
    "array_read(ones(3, 0), t(2**40))": "ext::array_read: index is 1099511627776, outside [0, 3)",
    "array_write_rows(ones(2, 3), t([0, 3]), ones(2))": "ext::array_write_rows: index[1] is 3, ",
    "array_read_rows(ones(2, 3), t([-7, 0]))": "ext::array_read_rows: index[0] is -7, ",
    "ranges(0, t([2, 3]), output_size=4)": "ext::ranges: output_size is 4; it must be at least 5",
    "ranges(0, 3, t([1, 0]), output_size=1, on_overflow='drop')": "ext::ranges: row 1 has a step of 0",
}


@pytest.fixture(scope="module")
def outcomes():
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda call: run_python("-c", PROGRAM.format(call), check=False), CASES)
        return dict(zip(CASES, runs, strict=True))


@pytest.mark.parametrize("call", CASES)
def test_bad_value_trips_one_assertion_that_names_it(outcomes, call):
    finished = outcomes[call]
    # The second launch of ranges may be the one that meets the assertion of its first.
    assert finished.stdout.startswith("returned") or "step of 0" in CASES[call]
    assert "device-side assert triggered" in finished.stderr  # not an illegal address
    (assertion,) = re.findall(r"Assertion `(ext::.*)` failed", finished.stderr)
    assert CASES[call] in assertion
