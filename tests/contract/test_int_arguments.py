"""An int argument takes an integer of any kind, and nothing else."""

import numpy as np
import pytest
import torch
from torch import tensor as t

from tests.helpers import assert_same_bits
from tests.opinfos import FAMILIES
from tests.tracing import compiled

pytestmark = [
    pytest.mark.usefixtures("no_cached_graphs"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor"),
]

TAKE_AN_INT = {name: each for family in FAMILIES for name, each in family.int_arguments.items()}


@pytest.mark.parametrize("argument", TAKE_AN_INT)
def test_integer_of_any_kind_is_an_int(argument):
    function = TAKE_AN_INT[argument]
    for one in (np.int64(1), np.uint8(1), np.array(1), t(1), t([1], dtype=torch.int32)):
        assert_same_bits(function(one), function(1))
    assert_same_bits(compiled(function)(np.int64(1)), function(1))


@pytest.mark.parametrize("argument", TAKE_AN_INT)
def test_real_number_is_no_int(argument):
    for real in (t(1.7), t(1.0), np.float32(1.7), np.array(1.7), 1.7, t([1, 1]), "1"):
        with pytest.raises(RuntimeError, match=f"^ext::{argument} is .*; it must be an int$"):
            TAKE_AN_INT[argument](real)
