"""A program whose tensors are all small."""

import torch
import torch._dynamo  # the first optimizer would import it, within the timed part
from torch import nn

from benchmarks.programs import Results


def mlp() -> Results:
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    data, labels = torch.rand(512, 32), torch.randint(10, (512,))
    for _ in range(4000):
        chosen = torch.randint(len(data), (32,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(data[chosen]), labels[chosen]).backward()
        optimizer.step()
    yield from model.parameters()
