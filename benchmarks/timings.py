"""The times of calls that were measured side by side, and the speed-ups that follow from them."""

import statistics
from dataclasses import dataclass

# The two contenders that every benchmark has: a torch_ext function, and eager PyTorch.
DIRECT, EAGER = "torch_ext", "torch"


@dataclass(frozen=True)
class Timings:
    seconds: dict[str, list[float]]  # for each contender, its time per call in each round

    def median(self, name: str = DIRECT) -> float:
        return statistics.median(self.seconds[name])

    def speedup(self, peer: str = EAGER, ours: str = DIRECT) -> float:
        """The median over the rounds of the peer's time divided by ours."""
        return statistics.median(self._ratios(peer, ours))

    def spread(self, peer: str = EAGER, ours: str = DIRECT) -> tuple[float, float]:
        """The 10th and the 90th percentile of the same ratio."""
        ratios = self._ratios(peer, ours)
        if len(ratios) == 1:
            return ratios[0], ratios[0]
        deciles = statistics.quantiles(ratios, n=10, method="inclusive")
        return deciles[0], deciles[-1]

    def _ratios(self, peer: str, ours: str) -> list[float]:
        """Dividing within each round cancels slow changes in the machine's speed."""
        return [a / b for a, b in zip(self.seconds[peer], self.seconds[ours], strict=True)]
