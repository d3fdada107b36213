"""The search for two elements of a written tensor that share memory."""

import math
import random

import pytest
import torch
from torch import tensor as t

import torch_ext
from tests.support.helpers import refusal
from torch_ext._core.native import direct

pytestmark = pytest.mark.sanitized

OVERLAPS = "; it is written, so it must not overlap itself"
UNDECIDED = (
    f"{OVERLAPS}, and a search of 4194304 steps, the limit, cannot rule that out; "
    "write into a contiguous tensor"
)


def distinct_subset_sums(count):
    """Conway and Guy's strides, which interleave as far as any known do without overlapping."""
    terms = [0, 1]
    for n in range(1, count):
        terms.append(2 * terms[n] - terms[n - round(math.sqrt(2 * n))])
    return [terms[count] - term for term in terms[:count]]


def verdict(shape, strides):
    """The end of the refusal, if any."""
    words = direct.overlap_error(tuple(shape), tuple(strides))
    return words and words[words.index(";") :]


def by_listing(shape, strides):
    offsets = torch.zeros(1, dtype=torch.int64)
    for size, stride in zip(shape, strides, strict=True):
        offsets = (offsets[:, None] + torch.arange(size) * stride).flatten()
    return OVERLAPS if len(offsets.unique()) < len(offsets) else None


@pytest.mark.parametrize(("ranks", "largest"), [((2, 5), 9), ((2, 3), 40), ((12, 15), 2)])
def test_agrees_with_listing_every_offset(ranks, largest):
    rng, found = random.Random(0), []
    for _ in range(200):
        shape = [rng.randint(2, largest) for _ in range(rng.randint(*ranks))]
        # At this spread about half of the layouts overlap.
        spread = math.prod(2 * size - 1 for size in shape) // (2 * largest) + 2
        strides = [rng.randint(1, spread) * rng.choice([1, 1, 1, 2, 6]) for _ in shape]
        found.append(by_listing(shape, strides))
        assert verdict(shape, strides) == found[-1], (shape, strides)
    assert min(found.count(None), found.count(OVERLAPS)) > 20


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_22_dims_with_distinct_subset_sums_are_written(device):
    strides = distinct_subset_sums(22)
    memory = torch.zeros(2 * sum(strides), dtype=torch.uint8, device=device)
    value = memory.new_ones(()).expand([2] * 21)
    torch_ext.array_write(memory.as_strided([2] * 22, strides), t(1), value)
    assert device == "meta" or memory.count_nonzero() == 2**21

    strides[0] = sum(strides[1:12]) - sum(strides[12:])  # all 22 dims now cancel
    with pytest.raises(RuntimeError, match=f"{OVERLAPS}$"):
        torch_ext.array_write(memory.as_strided([2] * 22, strides), t(1), value)


@pytest.mark.kernel_only
def test_ordinary_dims_around_interleaved_ones_add_nothing_to_the_search():
    strides = [stride * 1000 for stride in distinct_subset_sums(20)]
    assert verdict([1000, *[2] * 20, 1000], [sum(strides) + 1000, *strides, 1]) is None


@pytest.mark.kernel_only
def test_few_long_dims_are_decided():
    size = 2**30
    assert verdict([size, size], [size, size + 1]) is None
    assert verdict([size + 2, size + 1], [size, size + 1]) == OVERLAPS
    # Changes of x, y and z move by (x + y + z) * n^2 + (y + 2z) * n + z, whose digits must be 0.
    n = 2**20
    strides = [n * n, n * n + n, n * n + 2 * n + 1]
    assert verdict([n // 4] * 3, strides) is None
    assert verdict([n // 4] * 3, [*strides[:2], n * n + 2 * n]) == OVERLAPS


def test_views_of_a_dense_tensor_are_never_refused():
    rng = random.Random(0)
    for _ in range(100):
        shape = [rng.choice([2, 2, 2, 3, 5]) for _ in range(rng.randint(3, 36))]
        view = torch.empty(shape, dtype=torch.uint8, device="meta")
        view = view[tuple(slice(rng.randrange(2), None, rng.choice([1, 1, 2])) for _ in shape)]
        view = view.permute(rng.sample(range(len(shape)), len(shape))).diagonal(0, 0, 1)
        assert verdict(view.shape, view.stride()) is None
    assert verdict([2] * 62, [2**d for d in range(62)]) is None


@pytest.mark.kernel_only
def test_search_stops_at_its_limit_with_the_same_words_on_meta(tmp_path):
    strides = distinct_subset_sums(27)
    size = sum(strides) + 1
    # A file that is never touched takes no memory.
    memory = torch.from_file(str(tmp_path / "memory"), True, size, dtype=torch.uint8)
    for array in (memory, memory.to("meta")):
        view = array.as_strided([2] * 27, strides)
        call = torch_ext.array_write, (view, t(0), view[0]), {}
        assert refusal(*call, has_data=False) == (
            f"RuntimeError: ext::array_write: array has shape {[2] * 27} and strides {strides}"
            + UNDECIDED
        )
    assert verdict([2] * 26, distinct_subset_sums(26)) is None
