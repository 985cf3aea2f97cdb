"""A GGUF model as a checkpoint. Where the metadata is silent, llama.cpp's defaults hold."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.formats.language.checkpoint import Architecture, Checkpoint, layer_count
from lanewise.formats.language.fields import Fields
from lanewise.formats.language.gguf_file import GgufFile
from lanewise.formats.language.gguf_vocabulary import vocabulary_of
from lanewise.formats.language.rotary import Rotary, yarn_magnitude

_FAMILIES = ("llama", "qwen2", "qwen3", "gemma3")
#: Gemma 3 27B scales its scores by another size than its heads', which its files don't record.
_LAYERS_OF_LARGEST_GEMMA = 62


def read_gguf(path: Path, open_file: Callable[[Path], BinaryIO]) -> Checkpoint:
    """`path` may be any of the files of a split model."""
    files = [open_file(path)]
    parts = [GgufFile(files[0])]
    if (count := parts[0].metadata.count("split.count", 1, least=0)) > 1:
        if not (named := re.fullmatch(rf"(.*)-\d{{5}}(-of-{count:05}\.gguf)", path.name)):
            raise ModelError(f"it is one of {count} files, but not named ...-of-{count:05}.gguf")
        files = [
            open_file(path.with_name(f"{named[1]}-{n + 1:05}{named[2]}")) for n in range(count)
        ]
        parts = list(map(GgufFile, files))
    metadata = parts[0].metadata
    if (family := metadata.get("general.architecture", str)) not in _FAMILIES:
        raise UnsupportedError(
            f"it has the architecture {family!r}; lanewise runs {', '.join(_FAMILIES)}"
        )
    own = Fields(metadata.values, f"{family}.")
    if own.raw("expert_count"):
        raise UnsupportedError(f"it is a {family} with a mixture of experts")
    if own.raw("attention.causal") is False:
        raise UnsupportedError("it needs bidirectional attention")
    listed = [tensor for part in parts for tensor in part.tensors()]
    if len(tensors := {tensor.name: tensor for tensor in listed}) < len(listed):
        raise ModelError("two of its tensors have the same name")
    architecture = _architecture(family, own, layer_count(own.count("block_count"), tensors))
    return Checkpoint(architecture, tensors, vocabulary_of(metadata), tuple(files))


def _architecture(family: str, own: Fields, layers: int) -> Architecture:
    is_gemma, heads = family == "gemma3", own.count("attention.head_count")
    width_a_head = max(own.count("embedding_length") // heads, 1)
    size = own.count("attention.key_length", width_a_head)
    if (turning := own.count("rope.dimension_count", size)) != size:
        raise UnsupportedError(f"it needs a partial rotary embedding, of {turning} in {size}")
    scaled_by = width_a_head if is_gemma and layers == _LAYERS_OF_LARGEST_GEMMA else size
    rotary, context = _rotary(own), own.count("context_length")
    return Architecture(
        family=family,
        windows=_windows(family, own, layers),
        heads=heads,
        groups=own.count("attention.head_count_kv", heads),
        head_size=size,
        attention_scale=own.number("attention.scale", scaled_by**-0.5),
        rotary=rotary,
        local_rotary=Rotary(own.number("rope.freq_base_swa", 10_000)) if is_gemma else rotary,
        epsilon=own.number("attention.layer_norm_rms_epsilon"),
        activation="gelu_pytorch_tanh" if is_gemma else "silu",
        context=context,
        logit_cap=own.number("final_logit_softcapping", 0),
        is_interleaved=family == "llama",
    )


def _windows(family: str, own: Fields, layers: int) -> tuple[int, ...]:
    window, key = own.count("attention.sliding_window", 0, 0), "attention.sliding_window_pattern"
    if isinstance(own.raw(key), list):
        if len(slides := own.list_of(key, bool, int)) != layers:
            raise ModelError(f"{key} has {len(slides)} entries for {layers} layers")
        return tuple(window * bool(each) for each in slides)
    # The last layer of each period sees everything. Qwen's settings hold a window that is unused.
    period = own.count(key, {"gemma3": 6, "llama": 0}.get(family, 1), least=0)
    return tuple(0 if period and (n + 1) % period == 0 else window for n in range(layers))


def _rotary(own: Fields) -> Rotary:
    scaling = own.get("rope.scaling.type", str, "linear")
    factor = own.number("rope.scaling.factor", own.number("rope.scale_linear", 1))
    magnitude = own.number("rope.scaling.yarn_attn_factor", yarn_magnitude(factor))
    return Rotary(
        own.number("rope.freq_base", 10_000),
        scaling,
        factor,
        own.count("rope.scaling.original_context_length", own.count("context_length")),
        own.number("rope.scaling.yarn_beta_slow", 1),
        own.number("rope.scaling.yarn_beta_fast", 32),
        own.get("rope.scaling.yarn_truncate", bool, True),
        own.number("rope.scaling.attn_factor", 1) * (magnitude if scaling == "yarn" else 1),
    )
