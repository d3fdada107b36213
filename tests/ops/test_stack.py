"""stack's promotion, casts and layouts, and what its `out` may be."""

import contextlib
import itertools
import random
import sys

import numpy as np
import pytest
import torch
from expecttest import assert_expected_inline
from torch import ones
from torch import tensor as t

import torch_ext
from tests.ops.stack_entries import FAMILY, stack_oracle
from tests.support.helpers import DENSE_DTYPES, LAYOUTS, PROMOTABLE, assert_same_bits, make, refusal

pytestmark = pytest.mark.usefixtures("implementation")


def test_promotes_signed_with_unsigned():
    stacked = torch_ext.stack([t([-1], dtype=torch.int8), t([255], dtype=torch.uint8)])
    assert_same_bits(stacked, t([[-1], [255]], dtype=torch.int16))


def test_empty_inputs_count_in_promotion():
    stacked = torch_ext.stack([torch.empty(0, dtype=torch.int64), torch.empty(0)])
    assert (stacked.dtype, stacked.shape) == (torch.float32, (2, 0))


@pytest.mark.parametrize("dim", [0, -1])
def test_promotes_as_torch_does(dim):
    for first, second in itertools.product(PROMOTABLE, repeat=2):
        tensors = [(torch.rand(3, 50) * 100).to(dtype) for dtype in (first, first, second, first)]
        assert_same_bits(torch_ext.stack(tensors, dim), torch.stack(tensors, dim))


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize(("length", "dim"), [(5, 0), (17_000, 0), (17_000, 1)])
def test_dtype_casts_each_input_as_to_does(length, dim):
    values = torch.rand(2, length) * 100
    for source, dtype in itertools.product(DENSE_DTYPES, repeat=2):
        tensors = values.to(source).unbind()
        expected = stack_oracle([tensor.to(dtype) for tensor in tensors], dim)
        assert_same_bits(torch_ext.stack(tensors, dim, dtype=dtype), expected)


def test_dtype_replaces_promotion():
    tensors = [t([2**24 + 1]), t([0.5]).to(torch.float8_e5m2)]
    assert torch_ext.stack(tensors, dtype=torch.double).tolist() == [[2**24 + 1], [0.5]]
    assert torch.ops.ext.stack(tensors, dtype=torch.int32).tolist() == [[2**24 + 1], [0]]


def test_gradient_passes_a_cast_unless_it_is_to_integers():
    leaf = ones(2, dtype=torch.double, requires_grad=True)
    assert not torch_ext.stack([leaf], dtype=torch.int64).requires_grad
    torch_ext.stack([leaf, leaf], dtype=torch.half).sum().backward()
    assert_same_bits(leaf.grad, t([2.0, 2.0]).double())


@pytest.mark.parametrize("rank", [3, 4, 5])
def test_preserve_format_gives_the_strides_of_torch_stack(rank):
    rng, kinds = random.Random(rank), set()
    for _ in range(150):
        shape, dim = [rng.choice((1, 2, 3)) for _ in range(rank)], rng.randint(0, rank)
        channels_last = make((shape[0], *shape[2:], shape[1])).movedim(-1, 1)
        other = make(shape, layout=rng.choice(LAYOUTS))
        tensors = [channels_last, other if rng.random() < 0.3 else channels_last.clone()]
        expected = torch.stack(tensors, dim)
        on_meta = [torch.empty_strided(x.shape, x.stride(), device="meta") for x in tensors]
        for inputs in (on_meta, tensors):
            ours = torch_ext.stack(inputs, dim, memory_format=torch.preserve_format)
            assert ours.stride() == expected.stride()
        assert_same_bits(ours, expected)
        kinds.add(expected.is_contiguous())
    assert kinds == {True, False} or rank == 3


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.channels_last_3d])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_channels_last_result(memory_format, layout):
    shape = (3, 20, 30) if memory_format == torch.channels_last else (3, 5, 4, 30)
    tensors = [make(shape, torch.uint8, layout) for _ in range(5)]
    for dim, dtype in itertools.product(range(len(shape) + 1), (torch.uint8, torch.float)):
        ours = torch_ext.stack(tensors, dim, dtype=dtype, memory_format=memory_format)
        assert ours.is_contiguous(memory_format=memory_format)
        assert_same_bits(ours, stack_oracle(tensors, dim, dtype=dtype))


def test_out_takes_a_dtype_and_a_format_that_it_has():
    tensors = [torch.full((2, 3, 3), 1.5)] * 2
    for dtype in (torch.int8, torch.half):
        out = torch.empty(2, 2, 3, 3, dtype=dtype, memory_format=torch.channels_last)
        options = {"dtype": dtype, "memory_format": torch.channels_last}
        assert torch_ext.stack(tensors, out=out, **options) is out
        assert_same_bits(out, stack_oracle(tensors, dtype=dtype))


@pytest.mark.kernel_only
def test_refusals_of_options_keep_their_text():
    bad_options = [
        {"dtype": "float32"},
        {"memory_format": 2},
        {"dtype": torch.half, "out": ones(1, 2)},
        {"memory_format": torch.channels_last, "out": ones(1, 2)},
    ]
    assert_expected_inline(
        "\n".join(refusal(torch_ext.stack, ([ones(2)],), each) for each in bad_options),
        """\
RuntimeError: ext::stack: dtype is 'float32'; it must be a torch.dtype, such as torch.float32
RuntimeError: ext::stack: memory_format is 2; it must be a torch.memory_format
RuntimeError: ext::stack: dtype is float16; with out it must be None or out's float32
RuntimeError: ext::stack: memory_format is channels_last, but out has shape [1, 2] and strides [2, 1]; out must be in that format""",
    )


def test_resolves_a_conjugate_input():
    z = t([1 + 2j])
    assert torch_ext.stack([z, z.conj()]).tolist() == [[1 + 2j], [1 - 2j]]


@pytest.mark.parametrize("length", [1, 100])
def test_negative_bit_applies_before_the_cast(length):
    zeros = torch._neg_view(torch.zeros(length, dtype=torch.int64))
    assert_same_bits(torch_ext.stack([zeros, torch.zeros(length)]), torch.zeros(2, length))


@pytest.mark.parametrize("dim", [0, 1])
def test_cast_into_an_out_with_a_negative_bit(dim):
    out = torch._neg_view(torch.zeros(100, 100))
    torch_ext.stack([torch.ones(100, dtype=torch.half)] * 100, dim, out=out)
    assert (out == 1).all()


def test_autocast_leaves_halves_alone():
    halves = [make((3,), torch.half), make((3,), torch.half)]
    with torch.autocast("cpu", dtype=torch.bfloat16):
        stacked = torch_ext.stack(halves)
    assert_same_bits(stacked, stack_oracle(halves))


@pytest.mark.kernel_only  # the decomposition would need gigabytes more
@pytest.mark.slow
@pytest.mark.parametrize("dim", [0, 1])
def test_stacks_more_elements_than_32_bits_count(dim):
    length = 2**30 + 1
    # Untouched zero pages cost no memory.
    first, second = (torch.from_numpy(np.zeros(length, np.int8)) for _ in range(2))
    first[0], first[-1], second[0], second[-1] = 1, 2, 3, 4
    stacked = torch_ext.stack([first, second], dim).movedim(dim, 0)
    assert stacked[:, :2].tolist() == [[1, 0], [3, 0]]
    assert stacked[:, -2:].tolist() == [[0, 2], [0, 4]]


def test_out_that_overlaps_its_inputs():
    out = t([[1, 2], [3, 4]])
    assert torch_ext.stack([out[:, 1], out[:, 0]], 1, out=out) is out
    assert out.tolist() == [[2, 1], [4, 3]]


def test_out_that_overlaps_an_input_through_another_storage():
    memory = np.arange(600).reshape(2, 300)
    rows = [torch.from_numpy(memory[1]), torch.from_numpy(memory[0])]
    torch_ext.stack(rows, out=torch.from_numpy(memory))
    assert memory.ravel().tolist() == [*range(300, 600), *range(300)]


def test_empty_out_is_resized():
    out = torch.empty(0)
    assert torch.ops.ext.stack([t([1.0]), t([2.0])], 1, out=out) is out
    assert out.tolist() == [[1.0, 2.0]]


def test_resizing_out_may_move_an_input():
    memory = torch.arange(3.0)
    out = torch_ext.stack([memory] * 1000, out=memory[:0])
    assert out.tolist() == [[0.0, 1.0, 2.0]] * 1000


def test_inputs_are_cast_straight_to_the_dtype_of_out():
    out = torch_ext.stack([t([2**24 + 1]), t([0.5])], out=torch.empty(2, 1, dtype=torch.double))
    assert out.tolist() == [[2**24 + 1], [0.5]]


def test_out_in_shared_memory():
    out = torch.zeros(2, 3).share_memory_()
    torch_ext.stack([torch.ones(3)] * 2, out=out)
    assert out.is_shared() and out.sum() == 6


def test_out_whose_dims_interleave_without_overlap():
    out = torch.zeros(8).as_strided((3, 2), (2, 3))
    assert torch_ext.stack(torch.arange(6.0).view(3, 2).unbind(), out=out).tolist() == [
        [0, 1],
        [2, 3],
        [4, 5],
    ]


def test_writing_out_leaves_its_lazy_clone_alone():
    original = torch.zeros(2, 3)
    torch_ext.stack([torch.ones(3)] * 2, out=torch._lazy_clone(original))
    assert not original.any()


def test_list_inputs_are_neither_leaked_nor_freed():
    part = torch.ones(3)
    before = sys.getrefcount(part), part._use_count()
    for tail in ([part], [torch.ones(4)], [None], [3]):
        for _ in range(100):
            with contextlib.suppress(RuntimeError):
                torch_ext.stack([part, *tail])
    assert (sys.getrefcount(part), part._use_count()) == before


@pytest.mark.kernel_only
def test_tensor_that_a_failed_set_left_outside_its_storage_is_refused():
    stray = ones(4)
    with contextlib.suppress(RuntimeError):
        stray.set_(stray.untyped_storage(), 2**62 - 1, (1,), (1,))
    if stray.storage_offset() == 0:
        pytest.skip("this torch undoes a failed set_")
    with pytest.raises(RuntimeError, match=r"tensors\[0\] needs \d+ bytes of storage"):
        torch_ext.stack([stray])


@pytest.mark.kernel_only
def test_refusals_that_need_no_data_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_without_data()),
        """\
RuntimeError: ext::stack: tensors is empty; it must hold at least one tensor
RuntimeError: ext::stack: tensors[1] has shape [3]; it must have shape [2], like tensors[0]
RuntimeError: ext::stack: tensors[2] has shape [2, 1]; it must have shape [2], like tensors[0]
IndexError: ext::stack: dim is 2, outside [-2, 2)
IndexError: ext::stack: dim is -2, outside [-1, 1)
RuntimeError: ext::stack: tensors[1] is float8_e5m2, which has no common dtype with float32
RuntimeError: ext::stack: out has shape [2]; it must have shape [1, 2] or be empty
RuntimeError: ext::stack: out is int64, which the result's float32 cannot be cast to
RuntimeError: ext::stack: tensors[1] has shape [3]; it must have shape [2], like tensors[0]
RuntimeError: ext::stack: out has shape [2, 2] and strides [0, 1]; it is written, so it must not overlap itself
RuntimeError: ext::stack: out has shape [2, 2] and strides [1, 1]; it is written, so it must not overlap itself
RuntimeError: ext::stack: tensors[0] requires grad, but the out= form is not differentiable; detach it or use torch.no_grad()
RuntimeError: ext::stack: tensors[1] has shape [3]; it must have shape [2], like tensors[0]
RuntimeError: ext::stack: dtype is qint8, which the float32 of tensors[0] cannot be cast to
RuntimeError: ext::stack: memory_format is channels_last, which needs a result of 4 dims, but it has 3
RuntimeError: ext::stack: memory_format is channels_last_3d, which needs a result of 5 dims, but it has 4""",
    )


@pytest.mark.kernel_only
def test_refusals_of_values_keep_their_text():
    assert_expected_inline(
        "\n".join(refusal(*bad) for bad in FAMILY.bad_values()),
        """\
RuntimeError: ext::stack: tensors[1] is on meta; it must be on cpu, like tensors[0]
RuntimeError: ext::stack: out is on meta; it must be on cpu, like tensors[0]""",
    )
