"""What arrives from a worker equals what `collate` gives without one."""

import copy
import functools
import io
import random

import numpy as np
import pytest
import torch

import torch_ext
from tests.collation.batches import (
    EACH_LEAF_WITH_ONES,
    Pair,
    Tagged,
    assert_same,
    collate_with,
    draw_batch,
    eventually,
    in_worker,
    make_array,
    mapped_segments,
    segments_of,
)
from tests.support.helpers import (
    make,
    slow,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def samples():
    return [
        {
            "image": make((3, 401, 203), torch.uint8, "channels_last"),
            "depth": make_array((151, 203), "f"),
            "ids": list(range(3000 + row)),
            "pair": Pair(np.full((2, 2), row, np.float16), [torch.tensor(row), row / 2]),
            "empty": torch.empty(0, 3),
            "bits": make((5,), torch.bfloat16, "stepped"),
            "name": f"row {row}",
            "label": row,
        }
        for row in range(8)
    ]


COLLATE_SAMPLES = functools.partial(torch_ext.collate, pad={"ids": -1})


def collate_and_find_segments(batch):
    collated = COLLATE_SAMPLES(batch)
    return collated, segments_of(collated["image"], collated["depth"], collated["ids"])


@pytest.mark.kernel_only
@pytest.mark.parametrize("start_method", ["fork", slow("spawn")])
def test_a_worker_sends_one_segment(start_method):
    data = samples()
    torch_ext.stack([torch.ones(1 << 20)] * 2)  # a fork must survive our threads having run
    batches = [data[:4], data[4:]]
    arrived = in_worker(collate_and_find_segments, batches, start_method)
    for (ours, written), batch in zip(arrived, batches, strict=True):
        assert_same(ours, COLLATE_SAMPLES(batch))
        assert len(written) == 1
        assert segments_of(ours["image"]) == segments_of(ours["depth"]) == written
        assert not segments_of(ours["ids"], ours["label"], ours["bits"], *ours["pair"].second)


def test_each_leaf_can_be_saved_and_kept_on_its_own():
    data, before = samples()[:4], mapped_segments().keys()
    (ours,), expected = in_worker(COLLATE_SAMPLES, [data]), COLLATE_SAMPLES(data)
    file = io.BytesIO()
    torch.save(ours, file)
    assert_same(torch.load(io.BytesIO(file.getvalue()), weights_only=False), expected)
    assert_same(copy.deepcopy(ours), expected)
    for key in ("image", "depth", "ids", "label"):
        assert ours[key].untyped_storage().nbytes() == ours[key].nbytes
        assert ours[key].data_ptr() % 64 == 0
    assert_same(ours["image"].share_memory_(), expected["image"])
    del ours["image"]
    assert_same(ours.pop("depth"), expected["depth"])
    eventually(lambda: mapped_segments().keys() <= before)
    assert_same(ours["ids"], expected["ids"])


def collate_and_change(batch):
    ours = COLLATE_SAMPLES(batch)
    ours["ids"] += 1
    ours["label"].mul_(2)
    ours["depth"].share_memory_().zero_()
    ours["bits"].resize_(100_000).fill_(3)
    return ours, ours["image"][1:, 0], ours["label"][1:], ours["ids"] * 2


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_a_worker_may_change_and_view_its_batch(strategy, monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", strategy)
    data = samples()[:4]
    (ours,) = in_worker(collate_and_change, [data])
    assert_same(ours, collate_and_change(data))
    assert ours[1].untyped_storage() is ours[0]["image"].untyped_storage()
    assert ours[2].untyped_storage() is ours[0]["label"].untyped_storage()


def test_generated_batches_arrive_from_a_worker():
    batches = [draw_batch(random.Random(seed), [0, 3, 300]) for seed in range(60)]
    collate = functools.partial(torch_ext.collate, pad=EACH_LEAF_WITH_ONES, side="left")
    assert_same(in_worker(collate, batches), list(map(collate, batches)))


def outcome(batch):
    try:
        collated = torch_ext.collate(batch)
    except (RuntimeError, TypeError) as error:
        return type(error).__name__
    return type(collated).__name__, collated.dtype, collated.tolist()


def test_later_samples_count_in_a_worker_as_they_do_without_one():
    byte, large = torch.tensor([7], dtype=torch.uint8), torch.tensor([300])
    batches = [
        [byte, large],
        [byte.numpy(), large.numpy()],
        [byte.bool(), byte, torch.tensor([-1], dtype=torch.int8)],
        [large, torch.tensor([0.5], dtype=torch.half), torch.tensor([0.1], dtype=torch.bfloat16)],
        [large.float(), torch.tensor([1j]).conj()],
        [byte[:0], large[:0]],
        [torch.nn.Parameter(byte, requires_grad=False), large],
        [byte.as_subclass(Tagged), large],
        [byte, large.as_subclass(Tagged)],
        [large.float(), large.to(torch.float8_e5m2)],
        [byte, large.to_sparse()],
        [byte, large.to("meta")],
        [byte, large.repeat(2)],
        [byte, None],
    ]
    arrived = in_worker(outcome, batches)
    assert arrived == [outcome(batch) for batch in batches]
    assert arrived[0] == ("Tensor", torch.int64, [[7], [300]])
    assert arrived[7] == arrived[8] == ("Tagged", torch.int64, [[7], [300]])


@pytest.mark.parametrize("pad", [None, 0])
@pytest.mark.slow
@pytest.mark.portable
def test_worker_refuses_a_gradient_that_it_could_not_send(pad):
    data = [{"x": torch.ones(2)}, {"x": torch.ones(2, requires_grad=True)}]
    with pytest.raises(RuntimeError, match=r"batch\[1\]\['x'\] requires grad"):
        in_worker(collate_with, [(data, {"pad": pad})])
