import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import tensor as t

import torch_ext
from tests import oracles
from tests.helpers import assert_same_bits

SPLITS = st.sampled_from(["ceil", "floor", "balanced"])


@pytest.mark.parametrize(
    ("split", "bounds"),
    [
        ("ceil", [(0, 3), (3, 6), (6, 9), (9, 10)]),
        ("floor", [(0, 2), (2, 4), (4, 6), (6, 8)]),
        ("balanced", [(0, 3), (3, 6), (6, 8), (8, 10)]),
    ],
)
def test_ten_ids_over_four_shards(split, bounds):
    assert [torch_ext.shard_bounds(10, 4, shard, split) for shard in range(4)] == bounds


def test_uneven_shards():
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
    assert bounds == oracles.shard_bounds(*sharding, split)

    limits = torch.iinfo(dtype)
    edges = [edge + offset for edge in (0, *bounds, index_num, limits.max) for offset in (-1, 0, 1)]
    ids = t([id for id in edges if 0 <= id <= min(index_num - 1, limits.max)] * 9, dtype=dtype)
    assert_same_bits(
        torch_ext.shard_index(ids, *sharding, limits.min, split=split),
        oracles.shard_index(ids, *sharding, limits.min, split=split),
    )
