"""Stability, ids at the shards' edges, any number of shards, and traced counts."""

import contextlib
import itertools
import threading

import pytest
import torch
from expecttest import assert_expected_inline
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import tensor as t

from tests.ops.route_entries import FAMILY, random_ids, shard_route_oracle
from tests.ops.shard_entries import SPLITS
from tests.support.helpers import INDEX_DTYPES, LAYOUTS, assert_same_bits, name_of, refusal, slow
from tests.support.tracing import TRACERS, compiled, exported
from torch_ext import decompositions, shard_bounds, shard_index, shard_route

pytestmark = pytest.mark.usefixtures("implementation")


def as_lists(results):
    return [result.tolist() for result in results]


def assert_matches_oracle(*args, **kwargs):
    assert_same_bits(shard_route(*args, **kwargs), shard_route_oracle(*args, **kwargs))


def test_equal_ids_keep_their_order_and_empty_shards_are_counted():
    local, counts, order, inverse = as_lists(shard_route(torch.arange(40) % 2, 4, 4))
    assert order == [*range(0, 40, 2), *range(1, 40, 2)] and counts == [20, 20, 0, 0]
    assert local == [0] * 40 and inverse == [at // 2 + at % 2 * 20 for at in range(40)]


def test_ids_with_no_owner_come_last_in_order_and_uncounted():
    ids = t([[9, -100, 7], [10, 0, 8]])
    assert as_lists(shard_route(ids, 10, 4, split="floor", out_of_range="drop")) == [
        [0, 1, -1, -1, -1, -1],
        [1, 0, 0, 1],
        [4, 2, 0, 1, 3, 5],
        [[2, 3, 1], [4, 0, 5]],
    ]
    assert as_lists(shard_route(t([9, 0]), 10, 4, split="floor"))[:2] == [[0, -1], [1, 0, 0, 0]]


@pytest.mark.parametrize("split", SPLITS)
def test_each_shard_gets_what_shard_index_keeps(split):
    ids = torch.randint(50, (300,))
    local, counts, _, _ = shard_route(ids, 50, 7, split=split)
    for shard, piece in enumerate(local[: counts.sum()].split(counts.tolist())):
        kept = shard_index(ids, 50, 7, shard, split=split)
        assert_same_bits(piece, kept[kept >= 0])


@pytest.mark.each_isa
def test_every_small_split_matches_the_oracle():
    for index_num, nshards, split in itertools.product(range(1, 19), range(1, 21), SPLITS):
        if split != "floor" or nshards <= index_num:
            ids = torch.arange(-2, index_num + 2).flip(0).repeat(2)
            assert_matches_oracle(ids, index_num, nshards, split=split, out_of_range="drop")


@given(
    st.integers(1, 2**33)
    | st.integers(1, 2**63 - 1)
    | st.builds(lambda bits, x: 2**bits + x, st.sampled_from([30, 31, 32, 62]), st.integers(-2, 9))
    | st.integers(2**63 - 3, 2**63 - 1),
    st.integers(1, 9) | st.integers(1, 400),
    st.integers(0, 399),
    st.sampled_from(SPLITS),
    st.sampled_from(INDEX_DTYPES),
)
@pytest.mark.each_isa
def test_ids_around_every_edge(index_num, nshards, shard, split, dtype):
    assume(split != "floor" or nshards <= index_num)
    limits = torch.iinfo(dtype)
    shards = (shard % nshards, index_num % nshards, nshards - 1)
    edges = [edge for each in shards for edge in shard_bounds(index_num, nshards, each, split)]
    edges += [index_num, limits.min, limits.max, 0, 2**31, 2**32, -(2**32)]
    ids = [edge + near for edge in edges for near in (1, 0, -1)]
    ids = t([id for id in ids if limits.min <= id <= limits.max] * 2, dtype=dtype)
    assert_matches_oracle(ids, index_num, nshards, split=split, out_of_range="drop")
    valid = ids[(ids >= 0) & (ids.long() < index_num)]
    assert_matches_oracle(valid, index_num, nshards, split=split)


@pytest.mark.parametrize("dtype", INDEX_DTYPES, ids=name_of)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.kernel_only
def test_every_layout_matches_the_oracle_on_any_threads(dtype, layout, set_threads):
    ids = random_ids((301, 233), dtype, layout, -9000, 10**6)
    options = {"split": "balanced", "out_of_range": "drop"}
    for nshards in (7, 80_000):
        expected = shard_route_oracle(ids, 999_983, nshards, **options)
        for threads in (1, 3):
            set_threads(threads)
            assert_same_bits(shard_route(ids, 999_983, nshards, **options), expected)


@pytest.mark.parametrize("nshards", [1, 2, 64, 256, 257, 5000, 40_000, 10**6])
@pytest.mark.kernel_only
def test_any_number_of_experts_matches_a_stable_sort(nshards):
    for count in (0, 1, 100, 257, 40_001, 400_003):
        spread = torch.randint(nshards, (count,))
        for experts in (spread, spread.sort().values, spread * 0 + nshards - 1):
            local, counts, order, inverse = shard_route(experts, nshards, nshards)
            assert torch.equal(order, experts.argsort(stable=True)) and not local.any()
            assert torch.equal(counts, experts.bincount(minlength=nshards))
            assert torch.equal(inverse[order], torch.arange(count))


@pytest.mark.parametrize("dtype", INDEX_DTYPES, ids=name_of)
@pytest.mark.parametrize("index_num", [7, 2**31 - 1, 2**31])
@pytest.mark.each_isa
@pytest.mark.kernel_only
def test_sees_a_bad_id_anywhere(dtype, index_num):
    limits = torch.iinfo(dtype)
    candidates = (-1, index_num, 2**32, -(2**32), limits.min, limits.max)
    bad_ids = [x for x in candidates if limits.min <= x <= limits.max and not 0 <= x < index_num]
    for position, bad in itertools.product([*range(35), 20_000, 30_002], bad_ids):
        ids = torch.zeros(30_003, dtype=dtype)
        ids[position] = bad
        with pytest.raises(IndexError, match=rf"input\[{position}\] is {bad},"):
            shard_route(ids, index_num, 2)


@pytest.mark.parametrize("nshards", [5, 10**5])
@pytest.mark.kernel_only
def test_ids_that_change_during_the_call_still_give_a_permutation(nshards):
    ids, stop = torch.zeros(50_000, dtype=torch.int64), threading.Event()

    def scramble():
        while not stop.is_set():
            ids.random_(-(10**5), 10**6)

    scrambler = threading.Thread(target=scramble)
    scrambler.start()
    try:
        for _ in range(20):
            local, counts, order, inverse = shard_route(ids, 10**6, nshards, out_of_range="drop")
            assert torch.equal(inverse[order], torch.arange(len(ids)))
            assert counts.sum() == (local >= 0).sum()
    finally:
        stop.set()
        scrambler.join()


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_traced_counts_follow_sizes(tracer):
    def route(ids, table, ranks):
        return shard_route(ids, table.shape[0], ranks.shape[0], split="balanced")

    def inputs(count, index_num, nshards):
        return torch.randint(index_num, (count,)), torch.ones(index_num), torch.ones(nshards)

    traced = TRACERS[tracer](route, *inputs(9, 11, 4))
    for args in (inputs(9, 11, 4), inputs(30, 5, 7)):
        assert_same_bits(traced(*args), route(*args))


@pytest.mark.parametrize("split", ["balanced", slow("ceil"), slow("floor")])
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_decomposed_program_takes_any_sizes(split):
    def route(ids, table, ranks):
        return shard_route(ids, table.shape[0], ranks.shape[0], split=split, out_of_range="drop")

    def inputs(count, index_num, nshards):
        return torch.randint(-2, 13, (count, 2)), torch.ones(index_num), torch.ones(nshards)

    shapes = {"args": ({0: torch.export.Dim.DYNAMIC},) * 3}
    program = exported(route, *inputs(9, 11, 4), dynamic_shapes=shapes)
    stock = program.run_decompositions(decompositions()).module()
    for sizes in [(30, 12, 3), (5, 7, 7)] + [(30, 5, 8)] * (split != "floor"):
        args = inputs(*sizes)
        assert_same_bits(stock(*args), route(*args))


@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_one_graph_serves_counts_that_depend_on_data():
    ids, function = torch.arange(10).flip(0), compiled(shard_route)
    for calls, (index_num, nshards) in enumerate([(10, 3), (12, 5)]):
        with torch.compiler.set_stance("fail_on_recompile") if calls else contextlib.nullcontext():
            ours = function(ids, t(index_num), t(nshards))
        assert_same_bits(ours, shard_route_oracle(ids, index_num, nshards))


@pytest.mark.kernel_only
def test_vmap_nests_and_names_a_bad_id():
    def route(ids):
        return shard_route(ids, 10, 3, split="floor")

    ids = torch.randint(10, (2, 3, 5))
    results = torch.vmap(torch.vmap(route))(ids)
    for at in itertools.product(range(2), range(3)):
        assert_same_bits([result[at] for result in results], route(ids[at]))
    with pytest.raises(IndexError, match=r"ext::shard_route: input\[1, 0\] is 10"):
        torch.vmap(route)(t([[0], [10]]))


@pytest.mark.kernel_only
def test_refusals_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in (*FAMILY.bad_without_data(), *FAMILY.bad_values())),
        """\
RuntimeError: ext::shard_route: input is float32; it must be int32 or int64
RuntimeError: ext::shard_route: index_num is 0; it must be positive
RuntimeError: ext::shard_route: nshards is -1; it must be positive
RuntimeError: ext::shard_route: nshards is 5; with split 'floor' it must be at most index_num, 4
ValueError: ext::shard_route: split is 'even'; it must be 'ceil', 'floor' or 'balanced'
ValueError: ext::shard_route: out_of_range is 'wrap'; it must be 'error' or 'drop'
IndexError: ext::shard_route: input[2] is 7, outside [0, 7)
IndexError: ext::shard_route: input[0, 1] is -1, outside [0, 7)
IndexError: ext::shard_route: input[1] is 4294967297, outside [0, 1000)
IndexError: ext::shard_route: input is -1, outside [0, 1099511627776)""",
    )
