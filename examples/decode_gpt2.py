"""Greedy GPT-2 decoding of a batch of prompts on torch_ext operators.

Each row is checked against transformers' own `generate` on that prompt alone. Needs the `examples`
extra, and downloads the model on first use.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import torch_ext

# The prompts differ in length, and the last one soon reaches the end-of-text token.
PROMPTS = [
    "The work between the matrix products is",
    "Once",
    "In a batch of prompts of different lengths, each row keeps",
    "Please enable JavaScript to view the comments",
]


def split_table(table: Tensor, nshards: int) -> list[Tensor]:
    """Splits the embedding table. Each shard ends in a row of zeros, for ids it does not own."""
    bounds = (torch_ext.shard_bounds(len(table), nshards, shard) for shard in range(nshards))
    return [torch.cat([table[start:end], torch.zeros_like(table[:1])]) for start, end in bounds]


def embed(ids: Tensor, shards: Sequence[Tensor], vocabulary: int) -> Tensor:
    """Every shard looks up the ids it owns. The sum stands for the all-reduce between devices."""
    partial = [
        rows[torch_ext.shard_index(ids, vocabulary, len(shards), shard, len(rows) - 1)]
        for shard, rows in enumerate(shards)
    ]
    return torch_ext.stack(partial).sum(0)


def decode(model: Any, prompts: Sequence[Tensor], new_tokens: int, nshards: int) -> list[Tensor]:
    """Each prompt and its continuation, up to the end-of-text token."""
    table = model.get_input_embeddings().weight
    shards = split_table(table, nshards)
    cursors = torch.tensor([len(prompt) for prompt in prompts])
    longest = int(cursors.max())
    tokens = pad(pad_sequence(list(prompts), batch_first=True), (0, new_tokens))

    # The model needs the prompts to end at the same position, so its input is padded on the left.
    visible = torch_ext.range(longest) >= longest - cursors[:, None]
    unseen = pad_sequence(list(prompts), batch_first=True, padding_side="left")
    positions = torch.zeros_like(unseen).masked_scatter(visible, torch_ext.ranges(0, cursors)[0])
    running, cache = torch.ones(len(prompts), dtype=torch.bool), DynamicCache()
    for _ in range(new_tokens):
        output = model(
            None,
            cache,  # by position: its keyword differs between versions of transformers
            inputs_embeds=embed(unseen, shards, len(table)),
            attention_mask=visible,
            position_ids=positions,
            use_cache=True,
        )
        slots = cursors.where(running, -1)  # a finished row has no slot, so its write is dropped
        torch_ext.array_write_rows(
            tokens, slots, output.logits[:, -1].argmax(-1), out_of_range="drop"
        )
        unseen = torch_ext.array_read_rows(tokens, slots, out_of_range="drop")[:, None]
        positions, visible = cursors[:, None], pad(visible, (0, 1), value=True)
        cursors = cursors + running
        running = running & (unseen[:, 0] != model.config.eos_token_id)
        if not running.any():
            break
    return [row[:end] for row, end in zip(tokens, cursors.tolist(), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--new-tokens", type=int, default=40)
    parser.add_argument("--shards", type=int, default=4)
    args = parser.parse_args()
    if not all(args.prompts) or args.new_tokens < 1 or args.shards < 1:
        parser.error("no prompt may be empty; --new-tokens and --shards must be positive")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model).eval()
    prompts = [tokenizer(text, return_tensors="pt")["input_ids"][0] for text in args.prompts]
    longest, context = max(map(len, prompts)), model.config.max_position_embeddings
    if longest + args.new_tokens > context:
        parser.error(f"{longest} + {args.new_tokens} tokens exceed the model's {context}")

    with torch.inference_mode():
        rows = decode(model, prompts, args.new_tokens, args.shards)
        for prompt, row in zip(prompts, rows, strict=True):
            (alone,) = model.generate(
                prompt[None],
                attention_mask=torch.ones_like(prompt[None]),
                max_new_tokens=args.new_tokens,
                do_sample=False,
                pad_token_id=model.config.eos_token_id,
            )
            print(f"{len(prompt)} + {len(row) - len(prompt)} tokens: {tokenizer.decode(row)!r}")
            if not torch.equal(row, alone):
                sys.exit(f"generate gives other tokens: {tokenizer.decode(alone)!r}")
    print(f"All {sum(map(len, rows))} tokens match.")


if __name__ == "__main__":
    main()
