import collections

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_structure
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import torch_ext
from tests.helpers import assert_same_bits, make, slow, tensors_in

Pair = collections.namedtuple("Pair", "first second")


class Tagged(torch.Tensor):
    pass


def samples():
    return [
        {
            "image": make((3, 9, 7), torch.uint8, "channels_last"),
            "pair": Pair(np.full((2, 2), row, np.float16), [torch.tensor(row), row / 2]),
            "empty": torch.empty(0, 3),
            "bits": make((5,), torch.bfloat16, "stepped"),
            "name": f"row {row}",
            "label": row,
        }
        for row in range(10)
    ]


def collate_and_say_if_shared(batch):
    """Sending a batch to the main process shares it anyway, so the worker must be asked."""
    collated = torch_ext.collate(batch)
    return collated, collated["image"].is_shared() and collated["pair"].first.is_shared()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start_method", [None, "fork", slow("spawn")])
def test_data_loader_gives_the_default_batches(start_method):
    data = samples()
    torch_ext.stack([torch.ones(1 << 20)] * 2)  # a fork must survive our threads having run
    workers = {"num_workers": 2, "multiprocessing_context": start_method, "timeout": 120}
    loader = DataLoader(
        data, 4, collate_fn=collate_and_say_if_shared, **workers if start_method else {}
    )
    for (ours, is_shared), stock in zip(loader, DataLoader(data, 4), strict=True):
        assert tree_structure(ours) == tree_structure(stock)
        assert_same_bits(ours, stock)
        assert is_shared == (start_method is not None)


def test_stacks_with_our_operator():
    with torch.profiler.profile() as profile:
        stacked = tensors_in(torch_ext.collate(samples()))
    names = [event.name for event in profile.events()]
    assert names.count("ext::stack") == len(stacked) - 2 and "aten::stack" not in names


def test_keeps_gradients_subclasses_and_registered_types(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, complex, lambda batch, collate_fn_map: sum(batch))
    batch = [(torch.ones(2, requires_grad=True), torch.ones(1).as_subclass(Tagged), 1j)] * 3
    tracked, tagged, total = torch_ext.collate(batch)
    assert tracked.requires_grad and type(tagged) is Tagged and total == 3j


@pytest.mark.parametrize(
    "batch", [[torch.ones(2), torch.ones(3)], [torch.ones(2).to_sparse()], [[1], [1, 2]], [None]]
)
def test_refuses_what_the_default_refuses(batch):
    with pytest.raises((RuntimeError, TypeError)) as stock:
        default_collate(batch)
    with pytest.raises(stock.type):
        torch_ext.collate(batch)


def outcome(batch):
    try:
        collated = torch_ext.collate(batch)
    except (RuntimeError, TypeError) as error:
        return type(error).__name__
    return type(collated).__name__, collated.dtype, collated.tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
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
    options = {"collate_fn": outcome, "num_workers": 1, "multiprocessing_context": "fork"}
    in_worker = list(DataLoader(batches, None, **options))
    assert in_worker == [outcome(batch) for batch in batches]
    assert in_worker[0] == ("Tensor", torch.int64, [[7], [300]])
    assert in_worker[7] == in_worker[8] == ("Tagged", torch.int64, [[7], [300]])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_worker_refuses_a_gradient_that_it_could_not_send():
    data = [torch.ones(2), torch.ones(2, requires_grad=True)]
    options = {"collate_fn": torch_ext.collate, "num_workers": 1, "multiprocessing_context": "fork"}
    with pytest.raises(RuntimeError, match=r"tensors\[1\] requires grad"):
        list(DataLoader(data, 2, **options))
