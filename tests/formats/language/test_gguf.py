import random
import struct

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise.formats.language.sources import opened
from lanewise.formats.language.weights import quantized
from lanewise.ops.gguf_types import GGUF_TYPES
from tests.formats.language import tiny
from tests.formats.language.converting import Type, convert, finish
from tests.low_bit import random_gguf
from tests.support import examples, rng

PROMPT = list(range(5, 45))


def logits_of(source, **options):
    lm = lw.LanguageModel(source, **{"target": "reference"} | options)
    return np.stack([lm.feed(PROMPT), lm.feed([7])])


def rewritten(source, path, change):
    """`change(tensor)` gives the bytes or floats of each tensor, and their type."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "llama")
    for name, field in reader.fields.items():
        if name.startswith("llama."):
            writer.add_key_value(name, field.contents(), field.types[0])
    for tensor in reader.tensors:
        data, kind = change(tensor) if tensor.data.ndim == 2 else (tensor.data, Type.F32)
        writer.add_tensor(tensor.name, data, raw_dtype=kind)
    finish(writer)
    return path


def test_a_mix_of_all_types_has_the_values_that_the_gguf_package_gives(tmp_path):
    def quantize(tensor):
        kind, (rows, depth) = next(kinds), tensor.data.shape
        if kind not in GGUF_TYPES:
            return gguf.quantize(np.array(tensor.data), Type[kind]), Type[kind]
        records = random_gguf(rng, kind, rows, depth).view(GGUF_TYPES[kind].record)
        spread = np.abs(gguf.dequantize(records.view(np.uint8), Type[kind])).mean() * depth**0.5
        for field in {"scale", "offset", "minimum"} & set(records.dtype.names):
            records[field] /= spread
        return records.view(np.uint8), Type[kind]

    kinds = iter([*GGUF_TYPES, "F16", "BF16", "F32"] * 2)
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    floats = convert(tiny.checkpoint(tmp_path, **sizes), tmp_path / "floats.gguf", "F32")
    mixed = rewritten(floats, tmp_path / "mixed.gguf", quantize)
    rewritten(mixed, floats, lambda x: (gguf.dequantize(x.data, x.tensor_type), Type.F32))
    expected = logits_of(floats)
    # The cache of a quantised model is float16, and its kernels round activations to 8 bits.
    for target, error in (("reference", 2e-3), (None, 4e-2)):
        assert_allclose(logits_of(mixed, target=target), expected, atol=error * abs(expected).max())


@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0"])
def test_quantising_errs_less_than_llama_cpps(kind):
    x = rng.standard_normal((64, 96), np.float32)
    x[0] = 0
    ours, theirs = (
        gguf.dequantize(y, Type[kind]) - x
        for y in (quantized(x, kind), gguf.quantize(x, Type[kind]))
    )
    assert np.linalg.norm(ours) <= np.linalg.norm(theirs)
    assert not ours[0].any()


def test_any_file_of_a_split_model_opens_it_all(tiny_model, tmp_path):
    convert(tiny_model(), tmp_path / "m.gguf", "F32", pre="llama-bpe", tensors_a_file=8)
    first, second, third = sorted(tmp_path.iterdir())
    for file in (first, second):
        assert_array_equal(logits_of(file), logits_of(tiny_model("llama", "F32")))
    third.unlink()
    with pytest.raises(lw.ModelError, match=r"no file .*m-00003-of-00003\.gguf"):
        logits_of(first)


@pytest.mark.parametrize(
    ("key", "value", "error", "words"),
    [
        ("general.architecture", "mamba", lw.UnsupportedError, "architecture 'mamba'"),
        ("tokenizer.ggml.model", "rwkv", lw.UnsupportedError, "tokeniser 'rwkv'"),
        ("tokenizer.ggml.pre", "poro-chat", lw.UnsupportedError, "pre-tokeniser 'poro-chat'"),
        ("llama.expert_count", 8, lw.UnsupportedError, "mixture of experts"),
        ("llama.rope.scaling.type", "longrope", lw.UnsupportedError, "scaling 'longrope'"),
        ("llama.rope.dimension_count", 8, lw.UnsupportedError, "partial rotary"),
        ("llama.block_count", 1, lw.UnsupportedError, "no use for tensor 'blk.1"),
        ("llama.block_count", 3, lw.ModelError, "'blk.2.ffn_up.weight' is missing"),
        ("llama.block_count", 2**30, lw.ModelError, "1,073,741,824 layers"),
        ("llama.attention.head_count", 0, lw.ModelError, "head_count is 0"),
        ("llama.attention.head_count_kv", 4, lw.ModelError, r"has shape \(32, 64\), not"),
        ("llama.rope.freq_base", float("nan"), lw.ModelError, "freq_base is nan"),
        ("tokenizer.ggml.merges", ["no such"], lw.ModelError, "tokeniser is damaged"),
        ("tokenizer.ggml.token_type", [1], lw.ModelError, "416 tokens, but 1 of token_type"),
    ],
)
def test_wrong_metadata_is_named(tiny_model, tmp_path, key, value, error, words):
    with pytest.raises(error, match=rf"m\.gguf: .*{words}"):
        logits_of(convert(tiny_model(), tmp_path / "m.gguf", changes={key: value}))


def test_an_unknown_weight_type_is_named(tiny_model, tmp_path):
    def as_iq4(tensor):
        rows, depth = tensor.data.shape
        return np.zeros((rows, depth // 32 * 18), np.uint8), Type.IQ4_NL

    with pytest.raises(lw.UnsupportedError, match="type IQ4_NL"):
        logits_of(rewritten(tiny_model("llama", "F32"), tmp_path / "m.gguf", as_iq4))


def test_a_file_that_is_cut_short_anywhere_is_a_model_error(tiny_model, tmp_path):
    whole = tiny_model("llama", "Q4_0").read_bytes()
    for length in (*range(30), *range(30, len(whole), 997), len(whole) - 1):
        (tmp_path / "m.gguf").write_bytes(whole[:length])
        with pytest.raises(lw.ModelError):
            logits_of(tmp_path / "m.gguf")


@pytest.mark.parametrize("family", ["qwen2", "mistral"])
def test_a_damaged_header_opens_or_is_refused(tiny_model, tmp_path, family):
    source, choose = tiny_model(family, "Q4_0"), random.Random(0)
    whole, refused = source.read_bytes(), 0
    table, end = whole.index(b"blk."), gguf.GGUFReader(source).data_offset
    for _ in range(examples(150)):
        at = choose.randrange(*choose.choice([(0, 900), (0, end), (table - 600, end)]))
        value = choose.choice([0, 1, 9, 255, 2**31, 2**32 - 1, 2**63, choose.getrandbits(64)])
        patch = struct.pack("<Q", value)[: choose.choice([1, 4, 8])]
        (tmp_path / "m.gguf").write_bytes(whole[:at] + patch + whole[at + len(patch) :])
        try:
            with opened(str(tmp_path / "m.gguf")) as checkpoint:
                checkpoint.architecture.rotary.frequencies(tiny.HEAD)
                checkpoint.vocabulary and checkpoint.vocabulary.encode(tiny.TEXT, add_special=True)
        except (lw.ModelError, lw.UnsupportedError):
            refused += 1
    assert refused > examples(75)
