"""The data side of a DQN agent: a replay buffer of Atari frames in a TensorDict."""

from typing import Any

import torch
from tensordict import TensorDict

from benchmarks.programs import Results

CAPACITY, ENVIRONMENTS, BATCH = 8192, 32, 256


def replay_buffer() -> Results:
    frames = torch.randint(256, (2, ENVIRONMENTS, 4, 84, 84), dtype=torch.uint8)

    def step_environments() -> TensorDict:
        actions, rewards = torch.randint(6, (ENVIRONMENTS,)), torch.rand(ENVIRONMENTS)
        frames.add_(1)
        fields = {"pixels": frames[0], "next": frames[1], "action": actions, "reward": rewards}
        return TensorDict(fields, [ENVIRONMENTS])

    storage: Any = step_environments()[0].expand(CAPACITY).apply(torch.zeros_like)
    for step in range(100):
        written = (step + 1) * ENVIRONMENTS
        storage[torch.arange(written - ENVIRONMENTS, written) % CAPACITY] = step_environments()
        batch = storage[torch.randint(min(written, CAPACITY), (BATCH,))]
        yield (batch["pixels"] / 255).mean((1, 2, 3)) + batch["reward"]
