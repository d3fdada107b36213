"""Training of graph networks, which pass messages as PyTorch Geometric does."""

from collections.abc import Iterable

import torch
import torch._dynamo  # the first optimizer would import it, within the timed part
from torch import Tensor, nn

from benchmarks.programs import Results

WIDTH, CLASSES = 64, 16
Graph = tuple[Tensor, Tensor, Tensor]  # features, edges and labels


def random_graph(nodes: int, edges: int) -> Graph:
    return (
        torch.rand(nodes, WIDTH),
        torch.randint(nodes, (2, edges)),
        torch.randint(CLASSES, (nodes,)),
    )


class GraphConvolution(nn.Linear):
    def forward(self, x: Tensor, edges: Tensor) -> Tensor:  # type: ignore[override]
        source, target = edges
        scale = torch.bincount(target, minlength=len(x)).clamp(min=1).rsqrt()
        x = super().forward(x)
        messages = x.index_select(0, source) * (scale[source] * scale[target])[:, None]
        return torch.zeros_like(x).scatter_add_(0, target[:, None].expand_as(messages), messages)


class MeanAggregation(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own, self.neighbours = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        source, target = edges
        sums = torch.zeros_like(x).index_add_(0, target, x.index_select(0, source))
        degrees = torch.bincount(target, minlength=len(x)).clamp(min=1)
        return self.own(x) + self.neighbours(sums / degrees[:, None])


def _train(layer: type[nn.Module], graphs: Iterable[Graph]) -> Results:
    first, second = layer(WIDTH, WIDTH), layer(WIDTH, CLASSES)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)
    for features, edges, labels in graphs:
        logits = second(first(features, edges).relu(), edges)
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss
    yield from first.parameters()


def gcn() -> Results:
    return _train(GraphConvolution, [random_graph(50_000, 400_000)] * 6)


def graphsage() -> Results:
    return _train(MeanAggregation, [random_graph(50_000, 400_000)] * 6)


def graphsage_on_changing_subgraphs() -> Results:
    features, edges, labels = random_graph(100_000, 1_000_000)

    def subgraph(share: float) -> Graph:
        is_chosen = torch.rand(len(features)) < share
        numbers = is_chosen.cumsum(0) - 1
        inside = edges[:, is_chosen[edges[0]] & is_chosen[edges[1]]]
        return features[is_chosen], numbers[inside], labels[is_chosen]

    return _train(MeanAggregation, map(subgraph, (0.3 + 0.4 * torch.rand(8)).tolist()))
