"""Programs on images, in plain tensor operations, as torchvision writes them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.programs import Results


def augmentation() -> Results:
    """Random crops, flips, brightness and MixUp, from HWC uint8 images to a normalized batch."""
    images = torch.randint(256, (256, 256, 256, 3), dtype=torch.uint8)
    mean, deviation = torch.full((3, 1, 1), 0.45), torch.full((3, 1, 1), 0.225)
    for _ in range(14):
        chosen = images[torch.randint(len(images), (64,))].permute(0, 3, 1, 2)
        corners = torch.randint(32, (64, 2)).tolist()
        crops = [x[:, i : i + 224, j : j + 224] for x, (i, j) in zip(chosen, corners, strict=True)]
        batch = torch.stack(crops).contiguous()
        flipped = torch.rand(64) < 0.5
        batch[flipped] = batch[flipped].flip(-1)
        batch = (batch.float() / 255 * (0.6 + 0.8 * torch.rand(64, 1, 1, 1))).clamp(0, 1)
        batch = (batch - mean) / deviation
        yield (0.8 * batch + 0.2 * batch[torch.randperm(64)])[:, :, ::32, ::32]


def _suppress_overlaps(boxes: Tensor) -> Tensor:
    """Fast NMS: keeps the boxes that no better one overlaps much. They are sorted by score."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    starts = torch.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = (torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - starts).clamp(min=0).prod(2)
    return boxes[(shared / (areas[:, None] + areas - shared)).triu(1).amax(0) < 0.5]


def detection_post_process() -> Results:
    """RetinaNet's: from the heads' feature maps to boxes, with 9 anchors and 80 classes."""
    levels = [
        (torch.randn(2, 9 * 80, x, x) - 6.5, torch.rand(2, 9 * 4, x, x)) for x in (80, 40, 20)
    ]

    def by_anchor(maps: list[Tensor], width: int) -> Tensor:
        return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in maps], 1)

    for _ in range(16):
        scores = by_anchor([x for x, _ in levels], 80).sigmoid()
        deltas = by_anchor([x for _, x in levels], 4)
        for image_scores, image_deltas in zip(scores, deltas, strict=True):
            is_likely = image_scores > 0.05
            anchors = is_likely.nonzero()[:, 0]
            best = image_scores[is_likely].topk(min(500, len(anchors))).indices
            centres, sizes = image_deltas[anchors[best]].chunk(2, 1)
            yield _suppress_overlaps(torch.cat([centres - sizes / 8, centres + sizes / 8], 1))


@torch.no_grad()
def super_resolution() -> Results:
    """ESPCN, which enlarges frames of 360 by 640 four times."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 5, padding=2), nn.ReLU(), nn.Conv2d(32, 16, 3, padding=1), nn.ReLU()),
        nn.Conv2d(16, 3 * 4**2, 3, padding=1),
    )
    for _ in range(10):
        frame = functional.pixel_shuffle(model(torch.rand(1, 3, 360, 640)), 4)
        yield (frame[0].clamp(0, 1) * 255).byte().permute(1, 2, 0).contiguous()[::16]
