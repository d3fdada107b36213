"""Greedy GPT-2 decoding on torch_ext operators, checked against transformers' own `generate`.

Needs the `examples` extra, and downloads the model on first use.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import torch_ext


def split_table(table: Tensor, nshards: int) -> list[Tensor]:
    """Each shard's rows of the embedding table, and a last row of zeros for foreign ids."""
    bounds = (torch_ext.shard_bounds(len(table), nshards, shard) for shard in range(nshards))
    return [torch.cat([table[start:end], torch.zeros_like(table[:1])]) for start, end in bounds]


def embed(ids: Tensor, shards: Sequence[Tensor], vocabulary: int) -> Tensor:
    """Every shard looks up the ids it owns. The sum stands for the all-reduce between devices."""
    partial = [
        rows[torch_ext.shard_index(ids, vocabulary, len(shards), shard, len(rows) - 1)]
        for shard, rows in enumerate(shards)
    ]
    return torch_ext.stack(partial).sum(0)


def decode(model: Any, prompt: Tensor, new_tokens: int, nshards: int) -> Tensor:
    """The prompt and its continuation, up to the end-of-text token."""
    table = model.get_input_embeddings().weight
    shards = split_table(table, nshards)
    tokens = torch.cat([prompt, prompt.new_zeros(new_tokens)])
    seen, cursor = torch.tensor(0), torch.tensor(len(prompt))
    unseen, cache = prompt, DynamicCache()
    for _ in range(new_tokens):
        output = model(
            None,
            cache,  # by position: its keyword differs between versions of transformers
            inputs_embeds=embed(unseen, shards, len(table))[None],
            position_ids=torch_ext.range(seen, cursor)[None],
            use_cache=True,
        )
        torch_ext.array_write(tokens, cursor, output.logits[0, -1].argmax())
        unseen = torch_ext.array_read(tokens, cursor)[None]
        seen, cursor = cursor, cursor + 1
        if unseen == model.config.eos_token_id:
            break
    return tokens[:cursor]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The work between the matrix products is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--new-tokens", type=int, default=40)
    parser.add_argument("--shards", type=int, default=4)
    args = parser.parse_args()
    if not args.prompt or args.new_tokens < 1 or args.shards < 1:
        parser.error("the prompt must not be empty; --new-tokens and --shards must be positive")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model).eval()
    inputs = tokenizer(args.prompt, return_tensors="pt")
    prompt, context = inputs["input_ids"][0], model.config.max_position_embeddings
    if len(prompt) + args.new_tokens > context:
        parser.error(f"{len(prompt)} + {args.new_tokens} tokens exceed the model's {context}")

    with torch.inference_mode():
        ours = decode(model, prompt, args.new_tokens, args.shards).tolist()
        theirs = model.generate(
            **inputs,
            max_new_tokens=args.new_tokens,
            do_sample=False,
            pad_token_id=model.config.eos_token_id,
        )[0].tolist()
    for name, tokens in (("torch_ext", ours), ("generate", theirs)):
        print(f"{name}: {tokens}\n  {tokenizer.decode(tokens)!r}")
    if ours != theirs:
        sys.exit("The tokens differ.")
    print(f"All {len(ours)} tokens match.")


if __name__ == "__main__":
    main()
