"""Each family is held to `transformers`, from both formats."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tokenizers import Tokenizer

import lanewise as lw
from tests.formats.language import tiny
from tests.formats.language.converting import convert

TOKENS = np.random.default_rng(0).integers(0, tiny.TOKENS, 300)
#: A prompt, single tokens, and then more than a batch, which also outgrows the first cache.
ENDS = (37, 38, 39, 300)
TEXTS = [
    tiny.TEXT,
    " a leading space,  two spaces\r\n and a trailing one ",
    "<|im_start|>user\nIt's 2024: I'LL pay 1234567.89€<|im_end|> after <s>",
    "cafe\u0301 Привет \U0001f9d1\u200d\U0001f680\x00",
    "",
]


def logits_of(source, **options):
    lm = lw.LanguageModel(source, **options)
    return np.stack([lm.feed(part) for part in np.split(TOKENS, ENDS[:-1])])


def expected_logits(folder):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model, model(torch.tensor(TOKENS[None])).logits[0].numpy()[np.subtract(ENDS, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_logits(tiny_model, family, tmp_path):
    model, expected = expected_logits(tiny_model(family))
    model.save_pretrained(tmp_path, max_shard_size="100KB")  # With today's spelling of the config.
    for source in (tiny_model(family), tiny_model(family, "F32"), tmp_path):
        assert_allclose(logits_of(source), expected, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dtype", "changes"),
    [
        ("llama", "bfloat16", {"attention_bias": True, "rope_scaling": None}),
        (
            "qwen2",
            "float16",
            {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
        ),
        ("gemma3_text", "float32", {"final_logit_softcapping": 2.0, "query_pre_attn_scalar": 9}),
    ],
)
def test_logits_with_rarer_settings(tmp_path, family, dtype, changes):
    _, expected = expected_logits(tiny.checkpoint(tmp_path, family, dtype, **changes))
    assert_allclose(logits_of(tmp_path), expected, atol=1e-3, rtol=0)
    if family == "llama":
        file = convert(tmp_path, tmp_path / "model.gguf", "BF16")
        assert_allclose(logits_of(file), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_both_formats_tokenise_as_the_models_own_tokeniser(tiny_model, family):
    own = Tokenizer.from_file(str(tiny_model(family) / "tokenizer.json"))
    for source in (tiny_model(family), tiny_model(family, "F32")):
        lm = lw.LanguageModel(source, target="reference")
        for text in TEXTS:
            tokens = own.encode(text).ids
            assert (lm.encode(text), lm.decode(tokens)) == (tokens, own.decode(tokens))
