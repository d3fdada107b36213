"""Inference with the models of `transformers`, at their usual widths and with fewer layers."""

import torch
import transformers as hf
from transformers import (
    BertModel,
    DebertaV2Model,
    LlamaForCausalLM,
    ResNetModel,
    SegformerForSemanticSegmentation,
    T5ForConditionalGeneration,
    ViTModel,
)

from benchmarks.programs import Results

VOCABULARY = 8000

# MiniLM's and ViT-Small's size.
ENCODER = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}


def _encode(model: torch.nn.Module, batch: int, lengths: list[int]) -> Results:
    model.eval()
    for length in lengths:
        ids = torch.randint(VOCABULARY, (batch, length))
        mask = torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))
        yield model(ids, attention_mask=mask.long()).last_hidden_state[:, 0]


@torch.no_grad()
def bert() -> Results:
    config = hf.BertConfig(vocab_size=VOCABULARY, num_hidden_layers=3, **ENCODER)
    yield from _encode(BertModel(config), 32, [256] * 3)


@torch.no_grad()
def bert_of_changing_lengths() -> Results:
    config = hf.BertConfig(vocab_size=VOCABULARY, num_hidden_layers=3, **ENCODER)
    yield from _encode(BertModel(config), 32, [96, 320, 48, 200, 150])


@torch.no_grad()
def deberta() -> Results:
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 256}
    config = hf.DebertaV2Config(vocab_size=VOCABULARY, num_hidden_layers=3, **relative, **ENCODER)
    yield from _encode(DebertaV2Model(config), 8, [512] * 2)


@torch.no_grad()
def vit() -> Results:
    model = ViTModel(hf.ViTConfig(num_hidden_layers=4, **ENCODER)).eval()
    for _ in range(3):
        yield model(torch.rand(32, 3, 224, 224)).pooler_output


@torch.no_grad()
def resnet() -> Results:
    model = ResNetModel(hf.ResNetConfig(depths=[2, 2, 2, 1])).eval()
    for _ in range(3):
        yield model(torch.rand(16, 3, 224, 224)).pooler_output


@torch.no_grad()
def segformer() -> Results:
    model = SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=19)).eval()
    for _ in range(3):
        yield model(torch.rand(2, 3, 512, 512)).logits


@torch.no_grad()
def t5_with_beams() -> Results:
    config = hf.T5Config(vocab_size=VOCABULARY, num_layers=2, decoder_start_token_id=0)
    model = T5ForConditionalGeneration(config).eval()
    ids = torch.randint(VOCABULARY, (8, 256))
    yield model.generate(ids, num_beams=4, min_new_tokens=24, max_new_tokens=24)


@torch.no_grad()
def llama_at_long_context() -> Results:
    """Decodes after a prompt of 4,096 tokens, whose keys and values are random too."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 4}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}  # as in SmolLM2-135M
    model = LlamaForCausalLM(hf.LlamaConfig(vocab_size=VOCABULARY, **sizes, **heads)).eval()
    cache, ids = hf.DynamicCache(), torch.randint(VOCABULARY, (8, 1))
    for layer in range(sizes["num_hidden_layers"]):
        cache.update(torch.rand(8, 3, 4096, 64), torch.rand(8, 3, 4096, 64), layer)
    for _ in range(24):
        logits = model(ids, past_key_values=cache).logits
        ids = logits.argmax(-1)
        yield logits
