"""Greedy decoding with continuous batching, a paged cache and chunked prefill.

A request joins when the batch has a free place (a "seat") and the KV cache has enough free pages,
and leaves when it ends. Each step packs the uncached tokens of all running requests into one row,
padded to one of a few sizes, as a CUDA graph would need. Each request is checked against
transformers' own `generate` on its prompt alone.
Needs the `examples` extra, and downloads the model on first use.
"""

import argparse
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

import torch_ext

_NOTE = (
    "The ferry leaves the north pier at seven, calls at two islands, and is back by noon. In "
    "winter it sails only on weekdays, and not at all in a gale. Bicycles travel free, but cars "
    "must be booked a day ahead, since the deck holds only twelve. "
)

# Some prompts need several steps of prefill, and some are answered in a few tokens.
PROMPTS = [
    "What is the capital of France?",
    f"{_NOTE}When does the ferry leave?",
    "Write a short poem about the sea.",
    "Say hello.",
    f"{_NOTE}Rewrite this for a child.",
    "Why is the sky blue?",
    "Name three fruits.",
    "Explain what a cache is to a new programmer.",
    "What is 2 + 2?",
    "Give me a tip for sleeping well.",
]

# A step's tokens are padded to a multiple of this.
SIZE_MULTIPLE = 4


class Operators:
    """The decoder's indexing and packing operations. An index of -1 marks padding."""

    def scatter(self, array: Tensor, index: Tensor, values: Tensor) -> None:
        torch_ext.array_scatter(array, index, values, out_of_range="drop", assume_unique=True)

    def gather(self, array: Tensor, index: Tensor) -> Tensor:
        return torch_ext.array_gather(array, index, out_of_range="drop")

    def page_table(self, pages: list[Tensor]) -> Tensor:
        return torch_ext.stack_padded(pages, -1)[0]

    def lay_out(self, starts: Tensor, ends: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each packed token's position and request, and each request's offset among them."""
        positions, offsets = torch_ext.ranges(starts, ends, output_size=size)
        return positions, torch_ext.row_ids(offsets, output_size=size), offsets

    def unpack(self, packed: Tensor, offsets: Tensor, length: int) -> tuple[Tensor, Tensor]:
        return torch_ext.to_padded(packed, offsets, length=length)

    def pack(self, padded: Tensor, counts: Tensor, mask: Tensor, size: int) -> Tensor:
        return torch_ext.to_packed(padded, counts, output_size=size)[0]


class StockOperators(Operators):
    """The same without torch_ext. Index -1 wraps to a spare page, which no request is given."""

    def scatter(self, array: Tensor, index: Tensor, values: Tensor) -> None:
        array.index_copy_(0, index % len(array), values)

    def gather(self, array: Tensor, index: Tensor) -> Tensor:
        return array.index_select(0, index % len(array))

    def page_table(self, pages: list[Tensor]) -> Tensor:
        return pad_sequence(pages, batch_first=True, padding_value=-1)

    def lay_out(self, starts: Tensor, ends: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        offsets, rows = (
            pad((ends - starts).cumsum(0), (1, 0)),
            torch.repeat_interleave(ends - starts),
        )
        positions = torch.arange(len(rows)) + (starts - offsets[:-1])[rows]
        padding = (0, size - len(rows))
        return pad(positions, padding), pad(rows, padding, value=-1), offsets

    def unpack(self, packed: Tensor, offsets: Tensor, length: int) -> tuple[Tensor, Tensor]:
        mask = torch.arange(length) < offsets.diff()[:, None]
        padded = packed.new_zeros(*mask.shape, *packed.shape[1:])
        padded[mask] = packed[: offsets[-1]]
        return padded, mask

    def pack(self, padded: Tensor, counts: Tensor, mask: Tensor, size: int) -> Tensor:
        packed = padded[mask]
        return pad(packed, (0, 0, 0, 0, 0, size - len(packed)))


@dataclass(frozen=True)
class Limits:
    seats: int  # the most requests that run at once
    step_tokens: int  # the most tokens in a step; at least `seats`
    pages: int
    page_size: int

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)


@dataclass
class Request:
    tokens: list[int]  # the prompt, and what has been decoded
    most_tokens: int
    pages: Tensor = field(init=False)
    cached: int = 0  # how many of the tokens the model has seen


class Step:
    """The next `counts` tokens of the running requests, and where they go in the cache."""

    def __init__(
        self, ops: Operators, limits: Limits, running: Sequence[Request], counts: list[int]
    ) -> None:
        spans = [(x, x.cached + count) for x, count in zip(running, counts, strict=True)]
        self.ops, self.counts, self.longest = ops, torch.tensor(counts), max(counts)
        self.size = -(-sum(counts) // SIZE_MULTIPLE) * SIZE_MULTIPLE
        ids = torch.tensor([token for x, end in spans for token in x.tokens[x.cached : end]])
        self.ids = pad(ids, (0, self.size - len(ids)))
        starts = torch.tensor([x.cached for x in running])
        self.positions, rows, self.offsets = ops.lay_out(starts, starts + self.counts, self.size)

        table = ops.page_table([x.pages[: limits.pages_for(end)] for x, end in spans])
        page, within = self.positions // limits.page_size, self.positions % limits.page_size
        self.slots = (table[rows, page] * limits.page_size + within).where(rows >= 0, -1)
        self.pages = table.flatten()
        # The causal mask. It also hides stale keys that a page's previous request left behind.
        queries, _ = ops.unpack(self.positions, self.offsets, self.longest)
        self.visible = torch.arange(table.shape[1] * limits.page_size) <= queries[:, None, :, None]

    def update(self, cache: Tensor, new: Tensor) -> Tensor:
        """Stores keys or values, and returns each request's: `[requests, heads, time, width]`."""
        self.ops.scatter(cache.flatten(0, 1), self.slots, new[0].transpose(0, 1))
        gathered = self.ops.gather(cache, self.pages)
        return gathered.view(len(self.counts), -1, *cache.shape[2:]).transpose(1, 2)


def paged_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    step: Step,
    paged_cache: Tensor,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes `[1, heads, tokens, width]`, and returns `[1, tokens, heads, width]`."""
    keys, values = paged_cache[module.layer_idx]
    queries, mask = step.ops.unpack(query[0].transpose(0, 1), step.offsets, step.longest)
    attended = scaled_dot_product_attention(
        queries.transpose(1, 2),
        step.update(keys, key),
        step.update(values, value),
        step.visible,
        scale=scaling,
        enable_gqa=True,
    )
    return step.ops.pack(attended.transpose(1, 2), step.counts, mask, step.size)[None], None


AttentionInterface.register("torch_ext_example", paged_attention)


def new_cache(config: Any, limits: Limits) -> Tensor:
    """`[layers, keys and values, pages, slots, heads, width]`, with one spare page."""
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    pages = limits.pages + 1
    return torch.zeros(config.num_hidden_layers, 2, pages, limits.page_size, heads, width)


def allot_tokens(running: Sequence[Request], step_tokens: int) -> list[int]:
    """Each request gets one token, and the earliest prompts get the rest of the step."""
    counts, spare = [], step_tokens - len(running)
    for request in running:
        extra = min(len(request.tokens) - request.cached - 1, spare)
        counts.append(1 + extra)
        spare -= extra
    return counts


def decode(
    model: Any, prompts: Sequence[list[int]], new_tokens: int, limits: Limits, ops: Operators
) -> list[list[int]]:
    """Each prompt and its continuation, up to the end-of-text token."""
    model.set_attn_implementation("torch_ext_example")
    requests = [Request(list(prompt), len(prompt) + new_tokens) for prompt in prompts]
    cache, free_pages = new_cache(model.config, limits), list(range(limits.pages))
    waiting = deque(requests)
    running: list[Request] = []
    while waiting or running:
        # A request joins with all the pages that it can need, so none has to be evicted.
        while waiting and len(running) < limits.seats:
            needed = limits.pages_for(waiting[0].most_tokens)
            if needed > len(free_pages):
                break
            running.append(waiting.popleft())
            running[-1].pages = torch.tensor([free_pages.pop() for _ in range(needed)])

        counts = allot_tokens(running, limits.step_tokens)
        step = Step(ops, limits, running, counts)
        (hidden,) = model.base_model(
            step.ids[None],
            position_ids=step.positions[None],
            use_cache=False,
            step=step,
            paged_cache=cache,
        ).last_hidden_state
        chosen = model.lm_head(ops.gather(hidden, step.offsets[1:] - 1)).argmax(-1).tolist()

        stepped, running = running, []
        for request, count, token in zip(stepped, counts, chosen, strict=True):
            request.cached += count
            if request.cached == len(request.tokens):  # otherwise more of its prompt is to come
                request.tokens.append(token)
                if token == model.config.eos_token_id or len(request.tokens) == request.most_tokens:
                    free_pages += request.pages.tolist()
                    continue
            running.append(request)
    return [request.tokens for request in requests]


def generate(
    model: Any, prompts: Sequence[list[int]], new_tokens: int, batch: int
) -> list[list[int]]:
    """Decodes with transformers' `generate`, `batch` prompts at a time."""
    model.set_attn_implementation("sdpa")
    end, results = model.config.eos_token_id, []
    for first in range(0, len(prompts), batch):
        group = prompts[first : first + batch]
        ids, mask = torch_ext.stack_padded([torch.tensor(x) for x in group], end, side="left")
        rows = model.generate(
            ids,
            attention_mask=mask.long(),
            max_new_tokens=new_tokens,
            do_sample=False,
            eos_token_id=end,
            pad_token_id=end,
        )
        for prompt, new in zip(group, rows[:, ids.shape[1] :].tolist(), strict=True):
            results.append(prompt + (new[: new.index(end) + 1] if end in new else new))
    return results


def encode(tokenizer: Any, text: str) -> list[int]:
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return tokenizer(text, add_special_tokens=not tokenizer.chat_template)["input_ids"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name or a folder, of a model like Llama or GPT-2",
    )
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--seats", type=int, default=4, help="the most requests at once")
    parser.add_argument("--step-tokens", type=int, default=64, help="the most tokens in a step")
    parser.add_argument("--pages", type=int, default=64)
    parser.add_argument("--page-size", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=1, help="how often each way is timed")
    args = parser.parse_args()
    limits = Limits(args.seats, args.step_tokens, args.pages, args.page_size)
    if not all(args.prompts) or min(args.new_tokens, args.rounds, *vars(limits).values()) < 1:
        parser.error("no prompt may be empty, and every number must be positive")
    if args.step_tokens < args.seats:
        parser.error("--step-tokens must be at least --seats")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    # In 16-bit dtypes, a different summation order would often change the chosen token.
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).eval()
    prompts = [encode(tokenizer, text) for text in args.prompts]
    longest = max(map(len, prompts))
    room = min(model.config.max_position_embeddings, args.pages * args.page_size)
    if longest + args.new_tokens > room:
        parser.error(
            f"{longest} + {args.new_tokens} tokens exceed the model's or the cache's {room}"
        )

    job = model, prompts, args.new_tokens
    ways: dict[str, Callable[[], list[list[int]]]] = {
        "generate, a prompt at a time": partial(generate, *job, 1),
        f"generate, {args.seats} at a time": partial(generate, *job, args.seats),
        "this decoder on stock operators": partial(decode, *job, limits, StockOperators()),
        "this decoder on torch_ext": partial(decode, *job, limits, Operators()),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    expected: list[list[int]] = []
    with torch.inference_mode():
        generate(model, prompts[:1], 2, 1)  # brings the weights into memory
        for name in [*ways] * args.rounds:
            began = time.perf_counter()
            rows = ways[name]()
            seconds[name].append(time.perf_counter() - began)
            expected = expected or rows
            for row, alone in zip(rows, expected, strict=True):
                if row != alone:
                    sys.exit(
                        f"{name} gives {tokenizer.decode(row)!r}, not {tokenizer.decode(alone)!r}"
                    )

    for prompt, row in zip(prompts, expected, strict=True):
        new = row[len(prompt) :]
        print(f"{len(prompt)} + {len(new)} tokens: {tokenizer.decode(new)!r}")
    print(f"All {len(prompts)} requests match generate.")
    for name, samples in seconds.items():
        print(f"{statistics.median(samples):7.2f} s  {name}")


if __name__ == "__main__":
    main()
