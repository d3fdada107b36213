"""Stock operators with `accelerate` on, against the same calls with it off."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks import harness as h
from benchmarks.cases.inputs import label, make

FRAMES, NODES, EDGES = (4096, 4, 84, 84), 20_000, 200_000

# A call, and the tensor that it changes, if any.
Work = tuple[h.Call, Tensor | None]


def case(name: str, prepare: Callable[[], Work], target: float) -> h.Case:
    targets = [h.Target(h.DIRECT, h.EAGER, target)]
    return h.Case("served calls", name, lambda: h.on_and_off(*prepare()), targets)


def read_frames() -> Work:
    frames, index = make(FRAMES, torch.uint8), torch.randint(FRAMES[0], (256,))
    return lambda: frames[index], None


def write_frames() -> Work:
    frames, index = make(FRAMES, torch.uint8), torch.randperm(FRAMES[0])[:256]
    values = make((256, *FRAMES[1:]), torch.uint8)
    return lambda: frames.index_put_((index,), values), frames


def gather_rows() -> Work:
    features, index = torch.rand(NODES, 64), torch.randint(NODES, (EDGES, 1)).expand(-1, 64)
    return lambda: features.gather(0, index), None


def sum_case(method: str, width: int) -> h.Case:
    def prepare() -> Work:
        sums, terms = torch.zeros(NODES, width), torch.rand(EDGES, width)
        index = torch.randint(NODES, (EDGES,))
        index = index if method == "index_add_" else index[:, None].expand_as(terms)
        return lambda: getattr(sums, method)(0, index, terms), sums

    return case(f"{method} of {EDGES:,} rows of {width}", prepare, 3)


def mask_case(shape: tuple[int, ...], share: float, target: float) -> h.Case:
    name = f"nonzero of {label(shape, torch.bool)}, {share:.1%} true"
    return case(name, lambda: ((torch.rand(shape) < share).nonzero, None), target)


def fill_masked() -> Work:
    scores, mask = torch.rand(8, 12, 256, 256), torch.rand(8, 1, 256, 256) < 0.5
    return lambda: scores.masked_fill_(mask, -torch.inf), scores


def shuffle_case(function: Any, shape: tuple[int, ...], factor: int) -> h.Case:
    def prepare() -> Work:
        images = make(shape, torch.float)
        return lambda: function(images, factor), None

    return case(f"{function.__name__} of {label(shape, torch.float)} by {factor}", prepare, 3)


def copy_case(shape: tuple[int, ...], to_channels_last: bool) -> h.Case:
    def prepare() -> Work:
        tensors = torch.rand(shape), make(shape, torch.float, "channels-last")
        source, destination = tensors if to_channels_last else tensors[::-1]
        return lambda: destination.copy_(source), destination

    way = "NCHW to NHWC" if to_channels_last else "NHWC to NCHW"
    return case(f"copy_ of {label(shape, torch.float)}, {way}", prepare, 3)


CASES = [
    case(f"x[i], 256 of {label(FRAMES, torch.uint8)}", read_frames, 6),
    case(f"x[i] = v, 256 of {label(FRAMES, torch.uint8)}", write_frames, 6),
    case(f"gather of {EDGES:,} rows of 64", gather_rows, 0.95),
    *(sum_case(x, width) for x in ("index_add_", "scatter_add_") for width in (8, 16, 32, 64)),
    mask_case((76_725, 80), 0.001, 4),
    mask_case((1 << 22,), 0.01, 4),
    mask_case((2048, 2048), 0.5, 0.95),
    case("masked_fill_ of (8,12,256,256), half true", fill_masked, 0.95),
    shuffle_case(torch.pixel_shuffle, (1, 48, 360, 640), 4),
    shuffle_case(torch.pixel_shuffle, (4, 256, 64, 64), 2),
    shuffle_case(torch.pixel_unshuffle, (4, 64, 128, 128), 2),
    *(copy_case(x, y) for x in ((1, 256, 128, 128), (32, 64, 56, 56)) for y in (True, False)),
]
