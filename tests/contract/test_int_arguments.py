"""An int argument takes an integer of any kind, and nothing else."""

import numpy as np
import pytest
import torch
from torch import tensor as t

from tests.support.entries import Sample
from tests.support.helpers import assert_same_bits
from tests.support.opinfos import FAMILIES, each_op
from tests.support.tracing import compiled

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


@pytest.mark.parametrize("argument", TAKE_AN_INT)
def test_int_beyond_64_bits_is_refused_by_name(argument):
    with pytest.raises(RuntimeError, match=f"^ext::{argument} is {2**70}, which does not fit"):
        TAKE_AN_INT[argument](2**70)


@each_op
def test_operator_does_not_truncate_a_real_number(info):
    named = info.samples()[0].by_name(info.op)
    for argument in info.op._schema.arguments:
        if "int" not in argument.type.annotation_str or argument.name in ("dtype", "memory_format"):
            continue
        for real in (t(1.7), np.float32(1.7)):
            given = [real] if "List" in argument.type.annotation_str else real
            for op in (info.op, info.op.overloadpacket):
                with pytest.raises(
                    RuntimeError, match=f"{argument.name} is .*; it must be an int$"
                ):
                    Sample((), named | {argument.name: given}).run(op)
