"""The collators of docs/recipes_loading.md, against those of `transformers`."""

import functools
import re

import pytest
import torch

from tests.collation.batches import assert_same
from tests.support.helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SENTENCES = [x for x in (ROOT / "LICENSE").read_text().splitlines() if x][:16]


@functools.cache
def recipes():
    text = (ROOT / "docs/recipes_loading.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


@pytest.fixture(
    scope="module",
    params=["trained here", "google-t5/t5-small", "distilbert/distilbert-base-uncased"],
)
def tokenizer(request):
    import tokenizers
    import transformers

    if "/" in request.param:
        try:
            return transformers.AutoTokenizer.from_pretrained(request.param)
        except OSError:
            pytest.skip(f"{request.param} cannot be downloaded")
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(SENTENCES, 400, special_tokens=["<s>", "<pad>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, pad_token="<pad>")


def classification(tokenizer, multiple=None):
    import transformers as hf

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.BertConfig(vocab_size=len(tokenizer), intermediate_size=8, **sizes)
    samples = [{**tokenizer(x), "label": len(x) % 2} for x in SENTENCES]
    theirs = hf.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=multiple)
    ours = recipes()["with_padding"](tokenizer, multiple or 1)
    return samples, ours, theirs, lambda: hf.BertForSequenceClassification(config)


def translation(tokenizer, multiple=None):
    import transformers as hf

    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    pad = tokenizer.pad_token_id
    config = hf.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=pad, pad_token_id=pad, **sizes
    )
    samples = [
        dict(tokenizer(x, text_target=x[::2], return_token_type_ids=False)) for x in SENTENCES
    ]
    theirs = hf.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=multiple)
    ours = recipes()["for_seq2seq"](tokenizer, multiple or 1)
    return samples, ours, theirs, lambda: hf.T5ForConditionalGeneration(config)


def packing(tokenizer, multiple=None):
    import transformers as hf

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer), intermediate_size=8, use_cache=False, **sizes
    )
    samples = [dict(tokenizer(x)) for x in SENTENCES]
    theirs = hf.DataCollatorWithFlattening()
    return samples, recipes()["with_flattening"], theirs, lambda: hf.LlamaForCausalLM(config)


JOBS = [classification, translation, packing]


@pytest.mark.parametrize(("side", "multiple"), [("right", None), ("left", 8)])
@pytest.mark.parametrize("job", JOBS)
def test_tensors_are_those_of_transformers(job, side, multiple, tokenizer, monkeypatch):
    monkeypatch.setattr(tokenizer, "padding_side", side)
    samples, ours, theirs, _ = job(tokenizer, multiple)
    assert_same(dict(sorted(ours(samples).items())), dict(sorted(theirs(samples).items())))


@pytest.mark.parametrize("tokenizer", ["trained here"], indirect=True)
@pytest.mark.parametrize("job", JOBS)
def test_trainer_reports_the_same_losses(job, tokenizer, tmp_path):
    import transformers as hf

    samples, ours, theirs, make_model = job(tokenizer)
    options = {"logging_steps": 1, "per_device_train_batch_size": 4, "num_train_epochs": 1}
    arguments = hf.TrainingArguments(
        tmp_path, use_cpu=True, save_strategy="no", dataloader_num_workers=1, **options
    )

    def losses(collator):
        torch.manual_seed(0)
        trainer = hf.Trainer(make_model(), arguments, collator, train_dataset=samples)
        trainer.train()
        return [step["loss"] for step in trainer.state.log_history if "loss" in step]

    expected = losses(theirs)
    assert losses(ours) == expected and len(set(expected)) == 4
