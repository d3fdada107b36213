"""Compiles a model into a package for main.cpp, and saves test inputs and eager results.

python examples/cpp/export.py build/model
cmake -S examples/cpp -B build/cpp && cmake --build build/cpp
build/cpp/run_package build/model
"""

import argparse
import math
from pathlib import Path

import torch
import torch._inductor
from torch import Tensor

import torch_ext

VOCABULARY, SHARDS, SHARD, SLOTS = 1000, 2, 1, 4


class ScoreRequests(torch.nn.Module):
    """Scores the tokens that one shard owns, and logs each request's best score."""

    def __init__(self) -> None:
        super().__init__()
        self.scores = torch.nn.Parameter(torch.randn(VOCABULARY // SHARDS))

    def forward(self, ids: Tensor, offsets: Tensor, log: Tensor, step: Tensor) -> list[Tensor]:
        local = torch_ext.shard_index(ids, VOCABULARY, SHARDS, SHARD)
        scores = torch.where(local < 0, 0.0, self.scores[local])
        padded, mask = torch_ext.to_padded(scores, offsets, -math.inf)
        torch_ext.array_write(log, step, padded.amax(1))
        positions, _ = torch_ext.ranges(0, offsets.diff())
        return [padded, mask, positions]


def requests(*lengths: int) -> list[Tensor]:
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    log = torch.zeros(SLOTS, len(lengths))
    return [torch.randint(VOCABULARY, (sum(lengths),)), offsets, log, torch.tensor(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model, any_size = ScoreRequests().requires_grad_(False), torch.export.Dim.DYNAMIC
    shapes = {0: any_size}, {0: any_size}, {1: any_size}, None
    program = torch.export.export(model, tuple(requests(3, 1, 4)), dynamic_shapes=shapes)
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "model.pt2"))

    inputs = requests(5, 2, 7, 1, 3)  # sizes that differ from the traced ones
    torch.save(inputs, folder / "inputs.pt")
    torch.save([*model(*inputs), *inputs], folder / "expected.pt")


if __name__ == "__main__":
    main()
