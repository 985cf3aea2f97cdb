"""A language model as either format describes it. Tensors go by GGUF's names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import BinaryIO

from lanewise.base.errors import ArgumentError, ModelError, UnsupportedError
from lanewise.formats.language.rotary import Rotary
from lanewise.formats.language.vocabulary import Vocabulary
from lanewise.formats.language.weights import FLOAT_TYPES, Stored, block_of, bytes_of
from lanewise.graph import DType
from lanewise.graph.tensor import F16, F32

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"
#: Llama 3's rope scaling in a GGUF file: what divides each frequency.
SLOWING = "rope_freqs.weight"
#: The type that each value of `weights=` gives the layers.
QUANTIZED = {"8-bit": "Q8_0", "4-bit": "Q4_0"}


@dataclass(frozen=True)
class Architecture:
    """What the tensors' shapes don't tell."""

    #: "llama", which Mistral is too, "qwen2", "qwen3" or "gemma3".
    family: str
    #: For each layer, how many keys a query sees, or 0 for all.
    windows: tuple[int, ...]
    heads: int
    #: Of heads that share their keys and values.
    groups: int
    head_size: int
    attention_scale: float
    rotary: Rotary
    #: For the layers with a window.
    local_rotary: Rotary
    epsilon: float
    activation: str
    #: The positions that it was trained on.
    context: int
    #: Unless it is 0, a logit x becomes cap · tanh(x / cap).
    logit_cap: float = 0.0
    #: Whether the channels that turn together are neighbours, and not half a head apart.
    is_interleaved: bool = False
    #: What is added to the stored weights of each norm.
    norm_offset: float = 0.0

    def rotary_of(self, layer: int) -> Rotary:
        return self.local_rotary if self.windows[layer] else self.rotary


@dataclass(frozen=True)
class Checkpoint:
    """It has just the tensors that its architecture needs, each in the right shape."""

    architecture: Architecture
    tensors: Mapping[str, Stored]
    vocabulary: Vocabulary | None
    #: The open files that hold the tensors.
    files: tuple[BinaryIO, ...]
    #: A key of `QUANTIZED`, if float matrices are to become that.
    weights: str | None = None

    def __post_init__(self) -> None:
        a, unused = self.architecture, dict(self.tensors)
        if a.heads % a.groups or a.head_size % 2:
            raise ModelError(f"{a.heads} heads of size {a.head_size} can't form {a.groups} groups")
        for name, shape, is_needed in self._expected():
            if is_needed or name in unused:
                if (found := self._tensor(name)).shape != shape:
                    raise ModelError(f"tensor {found.name!r} has shape {found.shape}, not {shape}")
                del unused[name]
        for tensor in unused.values():
            raise UnsupportedError(f"the {a.family} decoder has no use for tensor {tensor.name!r}")

    @property
    def width(self) -> int:
        return self._tensor(EMBEDDING).shape[-1]

    @property
    def token_count(self) -> int:
        return self._tensor(EMBEDDING).shape[0]

    @property
    def is_quantized(self) -> bool:
        return any(self.type_of(name) not in FLOAT_TYPES for name in self.tensors)

    @property
    def cache_type(self) -> DType:
        """Beside the error of quantised weights, that of float16 keys and values does not show."""
        return F16 if self.is_quantized else F32

    def quantizing(self, weights: str | None) -> "Checkpoint":
        if weights and self.is_quantized:
            raise ArgumentError(f"weights is {weights!r}, but the model is quantised already")
        return replace(self, weights=weights)

    def type_of(self, name: str) -> str:
        """The type in which a tensor runs."""
        tensor = self.tensors[name]
        if not self.weights or len(tensor.shape) == 1 or tensor.shape[1] % block_of("Q8_0"):
            return tensor.type
        # No later layer evens out the errors of the output matrix.
        is_output = name == (OUTPUT if OUTPUT in self.tensors else EMBEDDING)
        return "Q8_0" if is_output else QUANTIZED[self.weights]

    def size_of(self, name: str) -> int:
        return bytes_of(self.type_of(name), self.tensors[name].shape)

    def _tensor(self, name: str) -> Stored:
        if name not in self.tensors:
            raise ModelError(f"tensor {name!r} is missing")
        return self.tensors[name]

    def _expected(self) -> Iterator[tuple[str, tuple[int, ...], bool]]:
        """Each tensor's name and shape, and whether it has to be there."""
        a, width = self.architecture, self.width
        yield EMBEDDING, (self.token_count, width), True
        yield OUTPUT, (self.token_count, width), False
        yield "output_norm.weight", (width,), True
        yield SLOWING, (a.head_size // 2,), False
        norms = {"attn_norm": width, "ffn_norm": width}
        if a.family in ("qwen3", "gemma3"):
            norms |= {"attn_q_norm": a.head_size, "attn_k_norm": a.head_size}
        if a.family == "gemma3":
            norms |= {"post_attention_norm": width, "post_ffw_norm": width}
        queries, keys = a.heads * a.head_size, a.groups * a.head_size
        for layer in range(len(a.windows)):
            hidden = self._tensor(f"blk.{layer}.ffn_up.weight").shape[0]
            matrices = {
                "attn_q": (queries, width),
                "attn_k": (keys, width),
                "attn_v": (keys, width),
                "attn_output": (width, queries),
                "ffn_gate": (hidden, width),
                "ffn_up": (hidden, width),
                "ffn_down": (width, hidden),
            }
            for name, size in norms.items():
                yield f"blk.{layer}.{name}.weight", (size,), True
            for name, shape in matrices.items():
                yield f"blk.{layer}.{name}.weight", shape, True
                yield f"blk.{layer}.{name}.bias", shape[:1], False


def layer_count(count: int, tensors: Mapping[str, Stored]) -> int:
    """Keeps a damaged count from being used before the tensors are checked."""
    if count > len(tensors):
        raise ModelError(f"it has {count:,} layers, but only {len(tensors)} tensors")
    return count
