"""Writes a Hugging Face checkpoint as a GGUF file, with the conventions of llama.cpp's converter.

It shares no code with lanewise's readers.
"""

import json

import gguf
import ml_dtypes  # noqa: F401  Lets NumPy hold bfloat16.
import numpy as np
from safetensors.numpy import load_file

ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3"}
Type = gguf.GGMLQuantizationType


def convert(folder, path, kind="F16", *, pre="smollm", changes=None, tensors_a_file=0):
    """`changes` replace the metadata. `pre` names the pre-tokeniser of a byte-level vocabulary."""
    config = json.loads((folder / "config.json").read_text())
    name = ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer = gguf.GGUFWriter(path, name, split_max_tensors=tensors_a_file)
    _add_sizes(writer, config)
    _add_vocabulary(writer, folder, config["vocab_size"], pre)
    for key, value in (changes or {}).items():
        writer.kv_data[0].pop(key, None)
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor, x in _tensors(folder, name, config):
        stored = Type[kind] if x.ndim == 2 else Type.F32
        writer.add_tensor(tensor, gguf.quantize(x, stored), raw_dtype=stored)
    finish(writer)
    return path


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _rope(config):
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta")} | rope.get("full_attention", rope)


def _add_sizes(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    rope = _rope(config)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope.get("rope_type") in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope.get("rope_type") == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if writer.arch == "gemma3":
        writer.add_sliding_window(config["sliding_window"])


def _add_vocabulary(writer, folder, size, pre):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    is_bytes = not tokenizer["model"].get("byte_fallback")
    pieces = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = {n: gguf.TokenType.BYTE if x[:3] == "<0x" else 1 for n, x in pieces.items()}
    for added in tokenizer["added_tokens"]:
        pieces[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    writer.add_tokenizer_model("gpt2" if is_bytes else "llama")
    writer.add_tokenizer_pre(pre if is_bytes else "default")
    writer.add_token_list([pieces.get(n, f"[PAD{n}]") for n in range(size)])
    writer.add_token_types([int(kinds.get(n, gguf.TokenType.UNUSED)) for n in range(size)])
    if not is_bytes:  # A trained vocabulary lists its pieces in the order of their merges.
        writer.add_token_scores([-float(n) for n in range(size)])
    if writer.arch == "gemma3":
        writer.add_add_space_prefix(False)
    gguf.SpecialVocab(folder, load_merges=is_bytes).add_to_gguf(writer, quiet=True)


def _tensors(folder, architecture, config):
    (known,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, size = gguf.get_tensor_name_map(known, config["num_hidden_layers"]), _head_size(config)
    for name, stored in load_file(folder / "model.safetensors").items():
        x = stored.astype(np.float32)
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            x = x.reshape(-1, 2, size // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            x = x + 1
        yield names.get_name(name, try_suffixes=(".weight", ".bias")), x
    if (rope := _rope(config)).get("rope_type") == "llama3":
        periods = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
        turns = rope["original_max_position_embeddings"] / periods
        edges = rope["low_freq_factor"], rope["high_freq_factor"]
        slowing = 1 / np.interp(turns, edges, (1 / rope["factor"], 1))
        yield "rope_freqs.weight", slowing.astype(np.float32)
