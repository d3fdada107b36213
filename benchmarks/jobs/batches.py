"""The samples of the loader benchmarks, and the collators that users would write for them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import torch_ext
from benchmarks.cases.inputs import make
from torch_ext import Pack, Pad

Samples = list[dict[str, Any]]

FILLS = {"ids": 0, "labels": -100}


def _between(least: int, most: int) -> int:
    return int(torch.randint(least, most + 1, ()))


def transition() -> dict[str, Any]:
    """One sample of a replay buffer in reinforcement learning."""
    sizes = {"observation": 17, "action": 6, "reward": 1, "next_observation": 17}
    return {key: make((size,), torch.float32).numpy().copy() for key, size in sizes.items()}


def table_row() -> dict[str, Any]:
    integers, floats = torch.randint(1000, (4,)).tolist(), torch.rand(4).tolist()
    return dict(zip("abcdefgh", integers + floats, strict=True))


def tokens() -> dict[str, Any]:
    return {key: make((512,), torch.int64) for key in ("ids", "mask", "labels")}


def ragged_tokens() -> dict[str, Any]:
    length = _between(16, 512)
    return {key: make((length,), torch.int64) for key in FILLS}


def pad_by_stock(batch: Samples) -> dict[str, Any]:
    return {
        key: pad_sequence([sample[key] for sample in batch], batch_first=True, padding_value=fill)
        for key, fill in FILLS.items()
    }


def image(dtype: torch.dtype = torch.uint8, layout: str = "") -> tuple[Any, int]:
    return make((3, 224, 224), dtype, layout), _between(0, 9)


def clip() -> Any:
    return torch.rand(8, 3, 112, 112).contiguous(memory_format=torch.channels_last)


def channels_last_by_stock(batch: list[tuple[Any, int]]) -> list[Any]:
    """Stacks the images as HWC, which is quicker than converting the batch."""
    images, labels = default_collate([(x.permute(1, 2, 0), label) for x, label in batch])
    return [images.permute(0, 3, 1, 2), labels]


def detection() -> dict[str, Any]:
    return {
        "image": torch.rand(3, _between(480, 640), _between(480, 640)),
        "boxes": torch.rand(_between(0, 20), 4),
    }


DETECTION = {"image": Pad(dims=(1, 2), mask="mask"), "boxes": Pad(-1)}


def detection_by_hand(batch: Samples) -> dict[str, Any]:
    height, width = (max(x["image"].shape[dim] for x in batch) for dim in (1, 2))
    images = torch.zeros(len(batch), 3, height, width)
    mask = torch.zeros(len(batch), height, width, dtype=torch.bool)
    for row, sample in enumerate(batch):
        _, own_height, own_width = sample["image"].shape
        images[row, :, :own_height, :own_width] = sample["image"]
        mask[row, :own_height, :own_width] = True
    boxes = pad_sequence([x["boxes"] for x in batch], batch_first=True, padding_value=-1)
    return {"image": images, "mask": mask, "boxes": boxes}


def spectrogram() -> dict[str, Any]:
    return {"mel": torch.rand(80, _between(300, 1500)), "label": _between(0, 9)}


SPECTROGRAM = {"mel": Pad(dims=-1, mask="mask")}


def spectrogram_by_hand(batch: Samples) -> dict[str, Any]:
    lengths = [x["mel"].shape[-1] for x in batch]
    mel = torch.zeros(len(batch), 80, max(lengths))
    for row, sample in enumerate(batch):
        mel[row, :, : lengths[row]] = sample["mel"]
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {"mel": mel, "mask": mask, "label": torch.tensor([x["label"] for x in batch])}


def text() -> dict[str, Any]:
    """What a tokenizer returns: lists of Python ints."""
    ids = torch.randint(1, 30_000, (_between(16, 512),)).tolist()
    return {"input_ids": ids, "attention_mask": [1] * len(ids)}


def text_to_pack() -> dict[str, Any]:
    return {"input_ids": text()["input_ids"]}


def pad_text(batch: Samples) -> dict[str, Any]:
    return torch_ext.collate(batch, pad=0)


def pad_text_by_numpy(batch: Samples) -> dict[str, Any]:
    longest, padded = max(len(x["input_ids"]) for x in batch), {}
    for key in batch[0]:
        array = np.zeros((len(batch), longest), np.int64)
        for row, sample in enumerate(batch):
            array[row, : len(sample[key])] = sample[key]
        padded[key] = torch.from_numpy(array)
    return padded


_PACKING = {"input_ids": Pack(positions="position_ids"), "labels": Pack()}


def pack_text(batch: Samples) -> dict[str, Any]:
    rows = [{"labels": x["input_ids"], **x} for x in batch]
    packed = torch_ext.collate(rows, fields=_PACKING)
    packed["labels"].masked_fill_(packed["position_ids"] == 0, -100)
    return {key: packed[key][None] for key in ("input_ids", "labels", "position_ids")}


def pack_text_by_numpy(batch: Samples) -> dict[str, Any]:
    rows = [np.array(x["input_ids"], np.int64) for x in batch]
    ids, positions = np.concatenate(rows), np.concatenate([np.arange(len(x)) for x in rows])
    arrays = {"input_ids": ids, "labels": np.where(positions, ids, -100), "position_ids": positions}
    return {key: torch.from_numpy(array)[None] for key, array in arrays.items()}


@functools.cache
def _collators() -> tuple[Callable[[Samples], Any], Callable[[Samples], Any]]:
    import tokenizers
    import transformers

    # Padding reads only the pad token, so the vocabulary does not matter.
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    padding = transformers.DataCollatorWithPadding(tokenizer)
    return padding, transformers.DataCollatorWithFlattening()


def pad_text_by_transformers(batch: Samples) -> dict[str, Any]:
    return dict(_collators()[0](batch))


def pack_text_by_transformers(batch: Samples) -> dict[str, Any]:
    return dict(_collators()[1](batch))
