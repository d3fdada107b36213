"""The splits, ids at their edges, and jagged ids."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import tensor as t
from torch.nested import nested_tensor_from_jagged

import torch_ext
from tests.ops.shard_entries import (
    FAMILY,
    shard_bounds_oracle,
    shard_index_oracle,
    shard_range_oracle,
)
from tests.support.helpers import LAYOUTS, assert_same_bits, make, refusal, slow

pytestmark = pytest.mark.usefixtures("implementation")

SPLITS = st.sampled_from(["ceil", "floor", "balanced"])


@pytest.mark.parametrize(
    ("split", "bounds"),
    [
        ("ceil", [(0, 3), (3, 6), (6, 9), (9, 10)]),
        ("floor", [(0, 2), (2, 4), (4, 6), (6, 8)]),
        ("balanced", [(0, 3), (3, 6), (6, 8), (8, 10)]),
    ],
)
@pytest.mark.kernel_only
def test_ten_ids_over_four_shards(split, bounds):
    assert [torch_ext.shard_bounds(10, 4, shard, split) for shard in range(4)] == bounds


def test_floor_split_leaves_the_last_ids_unowned():
    assert torch_ext.shard_index(t([6]), 7, 3, 2).tolist() == [0]
    assert torch_ext.shard_index(t([6]), 7, 3, 2, split="floor").tolist() == [-1]


def test_arithmetic_is_64_bit():
    ids = t([2**31 - 2], dtype=torch.int32)
    assert torch_ext.shard_index(ids, 2**31 - 1, 2, 1).tolist() == [1073741822]
    assert torch_ext.shard_bounds(*np.int32([2**31 - 1, 2, 1])) == (2**30, 2**31 - 1)


def test_as_many_shards_as_int64_holds():
    most = 2**63 - 1
    ids = t([most - 3, most - 2, most - 1])
    assert torch_ext.shard_index(ids, most, most - 1, most - 2).tolist() == [-1, -1, -1]
    assert torch_ext.shard_index(ids, most, most - 1, most // 2).tolist() == [-1, -1, 0]


@given(st.integers(1, 60), st.integers(1, 70))
@pytest.mark.kernel_only
def test_splits_match_chunk_and_tensor_split(index_num, nshards):
    ids = torch.arange(index_num)
    for split, pieces in (("ceil", ids.chunk(nshards)), ("balanced", ids.tensor_split(nshards))):
        bounds = [torch_ext.shard_bounds(index_num, nshards, s, split) for s in range(nshards)]
        owned = [list(range(*each)) for each in bounds]
        assert owned == [piece.tolist() for piece in pieces] + [[]] * (nshards - len(pieces))


@given(
    st.integers(1, 100) | st.integers(1, 2**33) | st.integers(1, 2**63 - 1),
    st.integers(1, 40),
    st.integers(0, 39),
    SPLITS,
    st.sampled_from([torch.int32, torch.int64]),
)
def test_ids_around_every_edge(index_num, nshards, shard, split, dtype):
    assume(split != "floor" or nshards <= index_num)
    sharding = (index_num, nshards, shard % nshards)
    bounds = torch_ext.shard_bounds(*sharding, split)
    assert bounds == shard_bounds_oracle(*sharding, split)

    limits = torch.iinfo(dtype)
    edges = [edge + offset for edge in (0, *bounds, index_num, limits.max) for offset in (-1, 0, 1)]
    ids = t([id for id in edges if 0 <= id <= min(index_num - 1, limits.max)] * 9, dtype=dtype)
    assert_same_bits(
        torch_ext.shard_index(ids, *sharding, limits.min, split=split),
        shard_index_oracle(ids, *sharding, limits.min, split=split),
    )


@given(
    st.lists(
        st.integers(0, 99) | st.integers(0, 2**33) | st.integers(0, 2**63 - 1),
        min_size=2,
        max_size=2,
    ),
    st.sampled_from([torch.int32, torch.int64]),
)
def test_shard_range_takes_any_id(bounds, dtype):
    start, end = sorted(bounds)
    limits = torch.iinfo(dtype)
    edges = [x + d for x in (limits.min, -100, 0, start, end, limits.max) for d in (-1, 0, 1)]
    ids = t([id for id in edges if limits.min <= id <= limits.max] * 9, dtype=dtype)
    assert_same_bits(
        torch_ext.shard_range(ids, start, end, -7), shard_range_oracle(ids, start, end, -7)
    )


def both_shard_operators(ids):
    return torch_ext.shard_index(ids, 10, 2, 1), *torch_ext.shard_range(ids, 5, 10, fill=-2)


def assert_rows_are_sharded(function, jagged):
    results = function(jagged)
    for result in results:
        assert result.shape == jagged.shape  # the very same ragged dim
        assert result.offsets() is jagged.offsets() and result.lengths() is jagged.lengths()
    for row, *outputs in zip(jagged.unbind(), *(x.unbind() for x in results), strict=True):
        assert_same_bits(outputs, both_shard_operators(row))


JAGGED = {
    "flat": lambda: nested_tensor_from_jagged(t([1, 7, 9, 4, 5]), t([0, 2, 2, 5])),
    "int32, with a last dim": lambda: nested_tensor_from_jagged(
        torch.randint(10, (5, 3), dtype=torch.int32), t([0, 1, 5])
    ),
    "transposed": lambda: JAGGED["int32, with a last dim"]().transpose(1, 2),
    "padding between rows": lambda: nested_tensor_from_jagged(
        t([-100, 7, 99, 4, 5, -1]), t([1, 3, 3, 6]), lengths=t([1, 0, 2])
    ),
}


@pytest.mark.parametrize("kind", JAGGED)
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_jagged_ids_keep_their_offsets(kind, mode):
    with mode():
        assert_rows_are_sharded(both_shard_operators, JAGGED[kind]())


@pytest.mark.parametrize("kind", ["flat", slow("padding between rows")])
@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_jagged_ids_compile(kind):
    assert_rows_are_sharded(torch.compile(both_shard_operators, fullgraph=True), JAGGED[kind]())


def test_jagged_ids_are_validated_inside_rows():
    for lengths in (None, t([1, 1])):
        with pytest.raises(IndexError, match=r"input\[2\] is 10"):
            both_shard_operators(nested_tensor_from_jagged(t([1, 2, 10]), t([0, 2, 3]), lengths))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_every_size_matches_the_oracle(dtype, layout, set_threads):
    for threads, shape in itertools.product((1, 3), [(1, 1), (3, 11), (65, 7), (501, 403)]):
        set_threads(threads)
        ids = make(shape, dtype, layout, lambda sizes, _: torch.randint(999, sizes, dtype=dtype))
        assert_same_bits(torch_ext.shard_index(ids, 999, 4, 2), shard_index_oracle(ids, 999, 4, 2))
        assert_same_bits(
            torch_ext.shard_range(ids, 7, 500, -1), shard_range_oracle(ids, 7, 500, -1)
        )


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_shard_index_sees_a_bad_id_anywhere(dtype):
    limits = torch.iinfo(dtype)
    for position in [*range(70), 50_000, 99_990, 100_002]:
        for bad in (-1, 7, limits.min, limits.max):
            ids = torch.zeros(100_003, dtype=dtype)
            ids[position] = bad
            with pytest.raises(IndexError, match=rf"input\[{position}\] is {bad},"):
                torch_ext.shard_index(ids, 7, 2, 0)


@pytest.mark.kernel_only
def test_refusals_that_need_no_data_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_without_data()),
        """\
RuntimeError: ext::shard_index: input is float32; it must be int32 or int64
RuntimeError: ext::shard_index: index_num is 0; it must be positive
RuntimeError: ext::shard_index: nshards is 0; it must be positive
RuntimeError: ext::shard_index: shard_id is 2, outside [0, 2)
RuntimeError: ext::shard_index: shard_id is -1, outside [0, 2)
RuntimeError: ext::shard_index: nshards is 5; with split 'floor' it must be at most index_num, 4
ValueError: ext::shard_index: split is 'even'; it must be 'ceil', 'floor' or 'balanced'
RuntimeError: ext::shard_index: ignore_value is 2147483648, which does not fit int32
RuntimeError: ext::shard_range: input is int16; it must be int32 or int64
RuntimeError: ext::shard_range: start is -1; it must not be negative
RuntimeError: ext::shard_range: end is 2; it must be at least start, 3
RuntimeError: ext::shard_range: fill is -2147483649, which does not fit int32""",
    )


@pytest.mark.kernel_only
def test_refusals_of_values_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_values()),
        """\
IndexError: ext::shard_index: input[2] is 7, outside [0, 7)
IndexError: ext::shard_index: input[0, 1] is -1, outside [0, 7)
IndexError: ext::shard_index: input is -1, outside [0, 1099511627776)
RuntimeError: ext::shard_bounds: shard_id is 3, outside [0, 3)
RuntimeError: ext::shard_bounds: index_num is 7.5; it must be an int
ValueError: ext::shard_bounds: split is 'even'; it must be 'ceil', 'floor' or 'balanced'""",
    )
