"""A Hugging Face folder as a checkpoint. What config.json leaves out is as in `transformers`.

Only JSON, the chat template and safetensors are read, so none of a repository's code can run.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.base.extras import import_extra
from lanewise.formats.language.checkpoint import OUTPUT, Architecture, Checkpoint, layer_count
from lanewise.formats.language.fields import Fields
from lanewise.formats.language.rotary import Rotary, yarn_magnitude
from lanewise.formats.language.safetensors import read_safetensors
from lanewise.formats.language.vocabulary import Vocabulary, blaming_the_tokenizer
from lanewise.formats.language.weights import Stored

#: All that is read, and so all that is downloaded.
FILES = (
    "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja", "model*.safetensors",
    "model.safetensors.index.json",
)  # fmt: skip
_QWEN = {"max_position_embeddings": 32768, "max_window_layers": 28, "sliding_window": 4096}
_GEMMA = {
    "max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4,
    "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096, "rope_theta": 1e6,
    "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": True,
}  # fmt: skip
_MISTRAL = {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}
#: Each `model_type`'s family and defaults.
_MODEL_TYPES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {"max_position_embeddings": 2048}),
    "mistral": ("llama", _MISTRAL),
    "qwen2": ("qwen2", _QWEN),
    "qwen3": ("qwen3", _QWEN | {"head_dim": 128}),
    "gemma3_text": ("gemma3", _GEMMA),
    "gemma3": ("gemma3", _GEMMA),
}
_ACTIVATIONS = ("silu", "gelu", "gelu_pytorch_tanh")
_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_GEMMA_NAMES = _NAMES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_NAME = re.compile(r"(?:model\.|language_model\.)*(?:layers\.(\d+)\.)?(.*)\.(weight|bias)")
_NOT_FOR_TEXT = re.compile(r"vision_tower\.|multi_modal_projector\.|rotary_emb\.inv_freq")


def read_config(folder: Path) -> tuple[str, Fields]:
    """The family and its settings, unless it is a kind of model that can't be run."""
    if not (folder / "config.json").is_file():
        raise ModelError("it has no config.json: name a Hugging Face folder, or a .gguf file")
    config = Fields.of_file(folder / "config.json")
    if (kind := config.get("model_type", str)) not in _MODEL_TYPES:
        names = config.raw("architectures")
        raise UnsupportedError(
            f"it has the architecture {kind!r}{f' ({names!s:.80})' if names else ''}; "
            f"lanewise runs {', '.join(_MODEL_TYPES)}"
        )
    if "quantization_config" in config:
        method = config.section("quantization_config").raw("quant_method", "an unknown method")
        raise UnsupportedError(f"its weights are quantised by {method}: use float ones, or GGUF")
    family, defaults = _MODEL_TYPES[kind]
    return family, Fields(defaults | {**config.section("text_config").values, **config.values})


def read_folder(folder: Path, open_file: Callable[[Path], BinaryIO]) -> Checkpoint:
    family, config = read_config(folder)
    files, tensors = [], dict[str, Stored]()
    for shard in _shards(folder):
        files.append(open_file(folder / shard))
        try:
            listed = read_safetensors(files[-1], lambda name: not _NOT_FOR_TEXT.search(name))
        except ModelError as error:
            raise ModelError(f"{shard}: {error}") from None
        tensors |= {_renamed(tensor.name, family): tensor for tensor in listed}
    if OUTPUT not in tensors and not config.get("tie_word_embeddings", bool, False):
        raise ModelError("tensor 'lm_head.weight' is missing, and the embeddings are not tied")
    layers = layer_count(config.count("num_hidden_layers"), tensors)
    architecture = _architecture(family, config, layers)
    return Checkpoint(architecture, tensors, _vocabulary(folder, config), tuple(files))


def _shards(folder: Path) -> list[str]:
    if (folder / "model.safetensors").is_file():
        return ["model.safetensors"]
    index = Fields.of_file(folder / "model.safetensors.index.json").section("weight_map")
    if not (names := sorted({index.get(tensor, str) for tensor in index.values})):
        raise ModelError("it has no model.safetensors, and no other kind of weights is read")
    for name in names:
        if not re.fullmatch(r"[\w.+-]+\.safetensors", name):
            raise ModelError(f"its index names {name!r}, which is no safetensors file beside it")
    return names


def _renamed(name: str, family: str) -> str:
    names = _GEMMA_NAMES if family == "gemma3" else _NAMES
    if not (parts := _NAME.fullmatch(name)) or parts[2] not in names:
        return name
    return f"{f'blk.{parts[1]}.' if parts[1] else ''}{names[parts[2]]}.{parts[3]}"


def _architecture(family: str, config: Fields, layers: int) -> Architecture:
    is_gemma, heads = family == "gemma3", config.count("num_attention_heads")
    size = config.count("head_dim", config.count("hidden_size") // heads)
    activation = config.get("hidden_activation" if is_gemma else "hidden_act", str, "silu")
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"it needs the activation {activation!r}")
    if config.raw("use_bidirectional_attention"):
        raise UnsupportedError("it needs bidirectional attention")
    rope = config.section("rope_scaling" if "rope_scaling" in config else "rope_parameters")
    full, local = rope, rope.section("sliding_attention")
    if "full_attention" in rope:
        full = rope.section("full_attention")
    rotary = local_rotary = _rotary(config, full, config.number("rope_theta", 10_000))
    if is_gemma:
        local_rotary = _rotary(config, local, config.number("rope_local_base_freq", 10_000))
    return Architecture(
        family=family,
        windows=_windows(family, config, layers),
        heads=heads,
        groups=config.count("num_key_value_heads", heads),
        head_size=size,
        attention_scale=config.number("query_pre_attn_scalar", size) ** -0.5,
        rotary=rotary,
        local_rotary=local_rotary,
        epsilon=config.number("rms_norm_eps", 1e-6),
        activation=activation,
        context=config.count("max_position_embeddings"),
        logit_cap=config.number("final_logit_softcapping", 0),
        norm_offset=float(is_gemma),
    )


def _windows(family: str, config: Fields, layers: int) -> tuple[int, ...]:
    window = config.count("sliding_window", 0, least=0)
    if family == "llama":
        return (window * (config.raw("model_type") == "mistral"),) * layers
    if family == "gemma3":
        slides = [(n + 1) % config.count("sliding_window_pattern", 6) > 0 for n in range(layers)]
    else:
        window *= config.get("use_sliding_window", bool, False)
        slides = [n >= config.count("max_window_layers", 0, least=0) for n in range(layers)]
    if "layer_types" in config:
        slides = [kind == "sliding_attention" for kind in config.list_of("layer_types", str)]
        if len(slides) != layers:
            raise ModelError(f"layer_types has {len(slides)} entries for {layers} layers")
    return tuple(window * each for each in slides)


def _rotary(config: Fields, rope: Fields, base: float) -> Rotary:
    if rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1:
        raise UnsupportedError("it needs a partial rotary embedding")
    base = rope.number("rope_theta", base)
    if (scaling := rope.get("rope_type", str, rope.get("type", str, "default"))) == "default":
        return Rotary(base)
    context = config.count("max_position_embeddings")
    original = rope.count("original_max_position_embeddings", context)
    factor = rope.number("factor", context / original)
    if scaling != "yarn":
        turns = rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)
        return Rotary(base, scaling, factor, original, *turns)
    magnitude = yarn_magnitude(factor)
    if rope.raw("mscale") and rope.raw("mscale_all_dim"):
        over, under = (yarn_magnitude(factor, rope.number(x)) for x in ("mscale", "mscale_all_dim"))
        magnitude = over / under
    turns = rope.number("beta_slow", 1), rope.number("beta_fast", 32)
    rest = rope.get("truncate", bool, True), rope.number("attention_factor", magnitude)
    return Rotary(base, scaling, factor, original, *turns, *rest)


def _vocabulary(folder: Path, config: Fields) -> Vocabulary | None:
    if not (path := folder / "tokenizer.json").is_file():
        return None
    library = import_extra("tokenizers", "language")
    with blaming_the_tokenizer():
        tokenizer = library.Tokenizer.from_buffer(path.read_bytes())
    tokenizer.no_truncation()
    tokenizer.no_padding()
    settings = Fields.of_file(folder / "tokenizer_config.json")
    special = {}
    for fields in (Fields.of_file(folder / "special_tokens_map.json"), settings):
        for name, value in fields.values.items():
            text = value.get("content") if isinstance(value, dict) else value
            if name.endswith("_token") and isinstance(text, str):
                special[name] = text
    with blaming_the_tokenizer():
        ends = [tokenizer.token_to_id(special.get("eos_token", ""))]
    for fields in (config, Fields.of_file(folder / "generation_config.json")):
        given = fields.raw("eos_token_id")
        ends += given if isinstance(given, list) else [given]
    numbers = frozenset(end for end in ends if type(end) is int)
    return Vocabulary(tokenizer, numbers, _chat_template(folder, settings), special)


def _chat_template(folder: Path, settings: Fields) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text("utf-8", "replace")
    if not isinstance(settings.raw("chat_template"), list):
        return settings.get("chat_template", str, "") or None
    named = map(Fields, settings.list_of("chat_template", dict))
    return next((x.get("template", str) for x in named if x.raw("name") == "default"), None)
