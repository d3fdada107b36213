"""Decoding steps of transformers' `generate` on DistilGPT-2, with `accelerate` on and off."""

import copy
import statistics
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from benchmarks import harness as h
from benchmarks.jobs.row import Row
from benchmarks.timings import Timings

MODEL, BATCH, NEW_TOKENS, ROUNDS = "distilbert/distilgpt2", 8, 9, 3


def compare_steps(model: Any, ids: Tensor, prefilled: Any, beams: int) -> Timings:
    """Times the median step. `prefilled` is the KV cache of all but the last token of `ids`."""
    stamps: list[float] = []

    def stamp(_: Tensor, scores: Tensor) -> Tensor:
        stamps.append(time.perf_counter())
        return scores

    def generate() -> Tensor:
        cache = copy.deepcopy(prefilled)
        cache.batch_select_indices(torch.arange(len(ids)).repeat_interleave(beams))
        return model.generate(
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

    def median_step(call: h.Call) -> float:
        stamps.clear()
        call()
        return statistics.median(later - earlier for earlier, later in pairwise(stamps))

    return h.compare(h.on_and_off(generate), ROUNDS, lambda call: partial(median_step, call))


def rows() -> Iterator[Row]:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    torch.manual_seed(0)
    for context, target in ((1000, 1.3), (32, 0.98)):
        ids = torch.randint(model.config.vocab_size, (BATCH, context))
        with torch.no_grad():
            prefilled = model.base_model(ids[:, :-1], use_cache=True).past_key_values
        for batch, beams in ((BATCH, 1), (4, 4)):
            name = f"`generate` step, {context:,} tokens, batch {batch}"
            name += f", {beams} beams" * (beams > 1)
            yield Row(name, compare_steps(model, ids[:batch], prefilled, beams), target)
