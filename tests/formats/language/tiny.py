"""Tiny random checkpoints of each family, with tokenisers of the kinds that the real ones have."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as steps

from tests.formats.language.converting import convert

WIDTH, HIDDEN, TOKENS, HEAD = 64, 96, 416, 16
TEXT = (
    "The quick brown fox doesn't jump over 12345 lazy dogs; they'll sleep.\n\n"
    "  def twice(x):\n\treturn 2 * x  # Größe, naïve café, 日本語のテキスト 🙂 and THE End/"
)
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
_STRETCH = {"factor": 4.0, "original_max_position_embeddings": 128}
#: Each family's settings, and GGUF's name for its pre-tokeniser. None is SentencePiece.
FAMILIES = {
    "llama": ({"rope_scaling": _LLAMA3 | _STRETCH, "tie_word_embeddings": True}, "llama-bpe"),
    "mistral": ({"sliding_window": 24}, None),
    "qwen2": ({"rope_scaling": {"rope_type": "yarn"} | _STRETCH}, "qwen2"),
    "qwen3": ({"head_dim": 32}, "qwen2"),
    "gemma3_text": (
        {
            "num_hidden_layers": 6,
            "sliding_window": 8,
            "query_pre_attn_scalar": HEAD,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "tie_word_embeddings": True,
        },
        None,
    ),
}


def model(root, family="llama", kind=None):
    """A checkpoint under `root`, or with a weight type its GGUF file. Each is written once."""
    if not (folder := root / family).exists():
        checkpoint(folder, family)
    if kind is None:
        return folder
    if not (file := root / f"{family}-{kind}.gguf").exists():
        changes = {"llama.attention.sliding_window": 24} if family == "mistral" else {}
        convert(folder, file, kind, pre=FAMILIES[family][1], changes=changes)
    return file


def checkpoint(folder, family="llama", dtype="float32", **changes):
    config = {
        "model_type": family,
        "vocab_size": TOKENS,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": HEAD,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5000.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 4,
    }
    config |= FAMILIES[family][0] | changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    stored = getattr(ml_dtypes, dtype, dtype)
    save_file({k: x.astype(stored) for k, x in _weights(config)}, folder / "model.safetensors")
    pre = FAMILIES[family][1]
    tokenizer = _byte_level(pre) if pre else _sentence_piece(family == "mistral")
    if pre != "qwen2":
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def _weights(config):
    random, family, size = np.random.default_rng(0), config["model_type"], config["head_dim"]
    width, hidden, is_gemma = config["hidden_size"], config["intermediate_size"], "gemma" in family
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    layer = {"self_attn.q_proj": (queries, width), "self_attn.o_proj": (width, queries)}
    layer |= {f"self_attn.{x}_proj": (keys, width) for x in "kv"}
    layer |= {f"mlp.{x}_proj": (hidden, width) for x in ("gate", "up")}
    layer["mlp.down_proj"] = (width, hidden)
    norms = ["input", "post_attention", *["pre_feedforward", "post_feedforward"] * is_gemma]
    layer |= {f"{x}_layernorm": (width,) for x in norms}
    if is_gemma or family == "qwen3":
        layer |= {f"self_attn.{x}_norm": (size,) for x in "qk"}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    for name, shape in shapes.items():
        x = random.standard_normal(shape, np.float32)
        yield f"{name}.weight", x / shape[1] ** 0.5 if shape[1:] else x / 4 + (not is_gemma)
        biased = "qkvo" if config.get("attention_bias") else "qkv" * (family == "qwen2")
        if name.endswith(tuple(f".{x}_proj" for x in biased)):
            yield f"{name}.bias", random.standard_normal(shape[0]) / 4


def _byte_level(pre):
    tokenizer = Tokenizer(models.BPE(ignore_merges=pre == "llama-bpe"))
    words = _WORDS.replace("DIGITS", r"\p{N}" if pre == "qwen2" else r"\p{N}{1,3}")
    as_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = steps.Sequence([steps.Split(Regex(words), "isolated"), as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    if pre == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    _train(tokenizer, special_tokens=SPECIAL, initial_alphabet=steps.ByteLevel.alphabet())
    return tokenizer


def _sentence_piece(adds_space):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    before = [normalizers.Replace(" ", "▁"), *[normalizers.Prepend("▁")] * adds_space]
    after = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.normalizer = normalizers.Sequence(before)
    tokenizer.decoder = decoders.Sequence([*after, *[decoders.Strip(" ", 1)] * adds_space])
    _train(tokenizer, special_tokens=[*SPECIAL, *(f"<0x{n:02X}>" for n in range(256))])
    described = json.loads(tokenizer.to_str())
    del described["added_tokens"][len(SPECIAL) :]  # The bytes are plain tokens.
    return Tokenizer.from_str(json.dumps(described))


def _train(tokenizer, **options):
    trainer = trainers.BpeTrainer(vocab_size=TOKENS - 8, show_progress=False, **options)
    tokenizer.train_from_iterator([TEXT, *TEXT.split(" ")], trainer)
