"""examples/continuous_batching.py, on tiny random models that need no download."""

import re

import pytest

from tests.support.helpers import ROOT, run_python

pytestmark = pytest.mark.slow

# The vocabulary is so small that requests meet the end-of-text token at different steps, and the
# weights so large that each token depends on all those before it.
SAVE_MODEL = """
import sys, tokenizers, torch, transformers
kind, folder = sys.argv[1:]
letters = {letter: id for id, letter in enumerate("$aeiou tnshr")}
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
config = transformers.AutoConfig.for_model(
    kind, vocab_size=len(letters), bos_token_id=0, eos_token_id=0, initializer_range=0.5,
    hidden_size=32, num_hidden_layers=2, num_attention_heads=4,
    **({"num_key_value_heads": 2, "intermediate_size": 32} if kind == "llama" else {}),
)
torch.manual_seed(0)
transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
"""


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_each_request_matches_generate(kind, tmp_path):
    run_python("-c", SAVE_MODEL, kind, tmp_path)
    # Too few pages for two long prompts, which each take many steps.
    limits = ["--seats=3", "--step-tokens=14", "--pages=60", "--page-size=5", "--new-tokens=12"]
    command = ["examples/continuous_batching.py", f"--model={tmp_path}", *limits]
    printed = run_python(*command, PYTHONPATH=ROOT).stdout
    assert "All 10 requests match generate." in printed
    lengths = [map(int, pair) for pair in re.findall(r"(\d+) \+ (\d+) tokens", printed)]
    prompts, continuations = zip(*lengths, strict=True)
    assert max(prompts) > 150 and min(continuations) < max(continuations) == 12
