"""cat's strides, its empty inputs, and sizes that reach each of its methods."""

import itertools
import random

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from torch import ones
from torch import tensor as t

import torch_ext
from tests.ops.cat_entries import FAMILY, cat_oracle, cat_out_oracle, with_length
from tests.support.helpers import (
    DTYPE_OF_WIDTH,
    LAYOUTS,
    PROMOTABLE,
    WRITABLE_LAYOUTS,
    assert_same_bits,
    make,
    random_shape,
    refusal,
    storage_bytes,
)

pytestmark = pytest.mark.usefixtures("implementation")


def small_values(shape, dtype):
    return torch.randint(100, shape).to(dtype)


def test_input_of_shape_zero_counts_only_for_the_dtype():
    assert_same_bits(torch_ext.cat([t([]), ones(1, 2, dtype=torch.int64)], -2), ones(1, 2))
    assert_same_bits(torch_ext.cat([t([]), t([]).double()], 7), t([]).double())


@pytest.mark.parametrize("dim", [0, -1])
def test_promotes_as_torch_does(dim):
    for first, second in itertools.product(PROMOTABLE, repeat=2):
        shapes = [with_length((70, 70), dim, length) for length in (3, 1, 70)]
        tensors = list(map(small_values, shapes, (first, second, first)))
        assert_same_bits(torch_ext.cat(tensors, dim), torch.cat(tensors, dim))


@pytest.mark.parametrize("rank", [3, 4, 5])
def test_strides_are_those_of_torch_cat(rank):
    rng = random.Random(rank)
    kinds = set()
    for _ in range(150):
        shape, dim = [rng.choice((1, 2, 3)) for _ in range(rank)], rng.randrange(rank)
        order = (0, *range(2, rank), 1)
        tensors = []
        for length in rng.choices((0, 1, 1, 2, 2, 3), k=2):
            sizes = with_length(shape, dim, length)
            channels_last = make([sizes[d] for d in order], layout=rng.choice(LAYOUTS[:2] * 3))
            other = make(sizes, layout=rng.choice(LAYOUTS))
            tensors.append(channels_last.movedim(-1, 1) if rng.random() < 0.8 else other)
        expected = torch.cat(tensors, dim)
        on_meta = [torch.empty_strided(x.shape, x.stride(), device="meta") for x in tensors]
        for ours in (torch_ext.cat(tensors, dim), torch_ext.cat(on_meta, dim)):
            assert ours.stride() == expected.stride() or ours.numel() == 0
        assert_same_bits(torch_ext.cat(tensors, dim, out=torch.empty(0)), expected)
        kinds.add(expected.is_contiguous())
    assert kinds == ({True} if rank == 3 else {True, False})


def test_empty_out_is_resized_in_the_format_of_the_result():
    images = [make((2, n, 4, 5), layout="channels_last") for n in (3, 2)]
    assert torch_ext.cat(images, 1, out=torch.empty(0)).stride() == torch.cat(images, 1).stride()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_empty_out_may_be_an_input(device):
    so_far = torch.empty(0, device=device)
    torch_ext.cat([so_far, ones(2, 3, device=device)], out=so_far)
    assert so_far.shape == (2, 3) and torch_ext.cat([ones(1)]).item() == 1


def test_out_that_overlaps_its_inputs():
    ring = torch.arange(5)
    assert torch_ext.cat([ring[2:], ring[:2]], out=ring) is ring
    assert ring.tolist() == [2, 3, 4, 0, 1]


def test_inputs_that_the_kernel_cannot_cast_land_in_their_places():
    lengths, dtypes = (3, 70, 1, 2, 70), [torch.float] * 2 + [torch.half, torch.float, torch.double]
    tensors = [small_values((2, n), dtype) for n, dtype in zip(lengths, dtypes, strict=True)]
    for chosen in (tensors, tensors[:2]):
        expected = torch.cat(chosen, 1).half()
        assert_same_bits(torch_ext.cat(chosen, 1, out=torch.empty_like(expected)), expected)


@pytest.mark.kernel_only
@pytest.mark.each_isa
@pytest.mark.parametrize("dtype", DTYPE_OF_WIDTH.values(), ids=DTYPE_OF_WIDTH)
def test_short_rows(dtype):
    pairs = [(a, b) for a in range(1, 17) for b in (1, 2, 5) if a != b]
    for lengths in (*pairs, (1, 2, 1), (3, 1, 1, 2), (1,) * 14 + (2,)):
        for rows in (64, 101):
            tensors = [make((rows, n), dtype) for n in lengths]
            assert_same_bits(torch_ext.cat(tensors, 1), cat_oracle(tensors, 1))
    tensors = [make((100_003, n), dtype) for n in (3, 1)]
    assert_same_bits(torch_ext.cat(tensors, 1), cat_oracle(tensors, 1))


@pytest.mark.kernel_only
@pytest.mark.each_isa
@pytest.mark.parametrize("seed", range(4))
def test_random_shapes_layouts_and_casts(seed, set_threads):
    rng = random.Random(seed)
    for _ in range(60):
        set_threads(rng.choice((1, 2, 3)))
        count = rng.choice((2, 2, 3, 5, 40))
        shape = random_shape(rng, int(2 ** rng.uniform(6, 18)) // count)
        dim = rng.randrange(len(shape))
        layouts = rng.sample(LAYOUTS, rng.choice((1, 2))) if seed % 2 else ["contiguous"]
        dtypes = rng.sample(PROMOTABLE, 2 if seed >= 2 else 1)
        shapes = [with_length(shape, dim, rng.randint(1, 2 * shape[dim])) for _ in range(count)]
        tensors = [make(x, rng.choice(dtypes), rng.choice(layouts), small_values) for x in shapes]
        expected = cat_oracle(tensors, dim)
        assert_same_bits(torch_ext.cat(tensors, dim), expected)

        out = make(expected.shape, expected.dtype, rng.choice(WRITABLE_LAYOUTS))
        written = storage_bytes(torch_ext.cat(tensors, dim, out=out)).clone()
        assert torch.equal(storage_bytes(cat_out_oracle(tensors, dim, out=out)), written)


@pytest.mark.kernel_only  # the decomposition would need gigabytes more
@pytest.mark.slow
@pytest.mark.parametrize("dim", [0, 1])
def test_joins_more_elements_than_32_bits_count(dim):
    size = 2**31 // 3 + 1
    # Untouched zero pages cost no memory.
    shapes = [with_length((size, size), dim, length) for length in (2, 1)]
    first, second = (torch.from_numpy(np.zeros(shape, np.int8)) for shape in shapes)
    first[0, 0], first[-1, -1], second[0, 0], second[-1, -1] = 1, 2, 3, 4
    joined = torch_ext.cat([first, second], dim).movedim(dim, 0)
    assert joined[:, [0, -1]].tolist() == [[1, 0], [0, 2], [3, 4]]


def test_each_input_gets_its_own_gradient():
    shapes, dtypes = [(2, 1), (0,), (2, 3)], (torch.half, torch.float, torch.cdouble)
    inputs = [ones(x, dtype=y, requires_grad=True) for x, y in zip(shapes, dtypes, strict=True)]
    grad = torch.randn(2, 5, dtype=torch.cdouble)
    ours, stock = (
        torch.autograd.grad(cat([*inputs, t([[1], [2]])], -1), inputs, grad)
        for cat in (torch_ext.cat, torch.cat)
    )
    assert_same_bits(ours, stock)


@pytest.mark.kernel_only
@pytest.mark.unsanitized
@pytest.mark.usefixtures("no_cached_graphs")
@pytest.mark.slow
@pytest.mark.portable
def test_one_graph_serves_a_growing_cache_and_keeps_channels_last():
    def grow(cache, step):
        return torch_ext.cat([cache, step], 2)

    compiled = torch.compile(grow, fullgraph=True, dynamic=True)
    cache, step = (make((2, 3, n, 5), layout="channels_last").clone() for n in (4, 1))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(3):
            expected, cache = torch.cat([cache, step], 2), compiled(cache, step)
            assert_same_bits(cache, expected)
            assert cache.stride() == expected.stride()


@pytest.mark.kernel_only
@pytest.mark.unsanitized
def test_sizes_that_depend_on_data_are_exported():
    class SortBySign(torch.nn.Module):
        def forward(self, x):
            return torch_ext.cat([x[x < 0], x[x >= 0]])

    program = torch.export.export(SortBySign(), (t([1.0, -2, 3]),))
    for each in (program, program.run_decompositions(torch_ext.decompositions())):
        assert each.module()(t([4.0, 5, -6])).tolist() == [-6, 4, 5]
        assert each.module()(t([4.0, 5, 6])).tolist() == [4, 5, 6]


@pytest.mark.kernel_only
def test_refusals_that_need_no_data_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_without_data()),
        """\
RuntimeError: ext::cat: tensors is empty; it must hold at least one tensor
RuntimeError: ext::cat: tensors[1] has no dims; it must have at least one
RuntimeError: ext::cat: tensors[1] has shape [2, 2]; apart from dim 0 it must have shape [0, 3], like tensors[0]
RuntimeError: ext::cat: tensors[2] has shape [2]; apart from dim 1 it must have shape [2, 2], like tensors[1]
IndexError: ext::cat: dim is 2, outside [-2, 2)
RuntimeError: ext::cat: tensors[1] is float8_e5m2, which has no common dtype with float32
RuntimeError: ext::cat: out has shape [2]; it must have shape [3] or be empty
RuntimeError: ext::cat: out is int64, which the result's float32 cannot be cast to
RuntimeError: ext::cat: tensors[1] has shape [3, 2]; apart from dim 0 it must have shape [2, 1], like tensors[0]
RuntimeError: ext::cat: out has shape [3] and strides [0]; it is written, so it must not overlap itself
RuntimeError: ext::cat: tensors[0] requires grad, but the out= form is not differentiable; detach it or use torch.no_grad()""",
    )


@pytest.mark.kernel_only
def test_refusals_of_values_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_values()),
        """\
RuntimeError: ext::cat: tensors[1] is on meta; it must be on cpu, like tensors[0]
RuntimeError: ext::cat: out is on meta; it must be on cpu, like tensors[0]""",
    )
