"""Decoding steps of transformers' `generate` on DistilGPT-2, with `accelerate` on and off.

As a program it prints its rows as JSON, for a run under other settings of the allocator.
"""

import copy
import json
import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

import torch_ext

MODEL, BATCH, NEW_TOKENS, ROUNDS = "distilbert/distilgpt2", 8, 9, 3


def decode(model: Any, ids: Tensor, prefilled: Any, beams: int) -> tuple[Tensor, list[float]]:
    """The tokens, and the seconds of each step. The cache has seen all but the last of `ids`."""
    cache, stamps = copy.deepcopy(prefilled), []
    cache.batch_select_indices(torch.arange(len(ids)).repeat_interleave(beams))

    def stamp(_: Tensor, scores: Tensor) -> Tensor:
        stamps.append(time.perf_counter())
        return scores

    tokens = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        past_key_values=cache,
        num_beams=beams,
        do_sample=False,
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        pad_token_id=model.config.eos_token_id,
        logits_processor=[stamp],
    )
    return tokens, [later - earlier for earlier, later in pairwise(stamps)]


def step_seconds(model: Any, ids: Tensor, prefilled: Any, beams: int) -> tuple[float, float]:
    steps: dict[bool, list[float]] = {True: [], False: []}
    results = []
    for enabled in [*steps] * ROUNDS:
        with torch_ext.accelerate(enabled):
            tokens, seconds = decode(model, ids, prefilled, beams)
        results.append(tokens)
        steps[enabled] += seconds
    if not all(torch.equal(each, results[0]) for each in results):
        raise AssertionError("generate gives other tokens with accelerate on")
    return statistics.median(steps[True]), statistics.median(steps[False])


def rows() -> Iterator[tuple[str, float, float, float]]:
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    torch.manual_seed(0)
    for context, target in ((1000, 1.3), (32, 0.98)):
        ids = torch.randint(model.config.vocab_size, (BATCH, context))
        with torch.no_grad():
            prefilled = model.base_model(ids[:, :-1], use_cache=True).past_key_values
        for batch, beams in ((BATCH, 1), (4, 4)):
            name = f"`generate` step, {context:,} tokens, batch {batch}"
            name += f", {beams} beams" * (beams > 1)
            yield name, *step_seconds(model, ids[:batch], prefilled, beams), target


if __name__ == "__main__":
    print(json.dumps(list(rows())))
