"""The decoder-only transformer of Llama, Mistral, Qwen and Gemma, as graphs.

The families differ in which norms and biases they have, and the checkpoint's tensors tell that.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from lanewise.formats.language.checkpoint import EMBEDDING, OUTPUT, SLOWING, Checkpoint
from lanewise.formats.language.rotary import Rotary
from lanewise.formats.language.weights import FLOAT_TYPES, encoding_of
from lanewise.graph import Builder, Graph, NDArray, State, Tensor, constant
from lanewise.graph.dims import symbol
from lanewise.graph.tensor import F32, I32
from lanewise.ops.activations import gelu, gelu_tanh, silu, tanh
from lanewise.ops.arithmetic import add, multiply
from lanewise.ops.casts import cast
from lanewise.ops.elementary import cos, sin
from lanewise.ops.indexing import Gather
from lanewise.ops.key_value_cache import CachedAttention, WriteCache
from lanewise.ops.low_bit import LowBitMatMul, LowBitRows
from lanewise.ops.matmul import MatMul
from lanewise.ops.movement import Slice
from lanewise.ops.normalization import rms_norm
from lanewise.ops.shapes import concat, reshape, split, transpose

_ACTIVATIONS = {"silu": silu, "gelu": gelu, "gelu_pytorch_tanh": gelu_tanh}


def ends_graph(model: Checkpoint) -> Graph:
    """`(tokens, x)` to the tokens' embeddings, and the logits of each row of x.

    Either may be empty. They are one graph so that tied embeddings are packed once.
    """
    d, tokens = _Decoder(model), Tensor((symbol("tokens"),), I32)
    x = Tensor((symbol("rows", 1), model.width), F32)
    return d.b.finish([tokens, x], [d.embedded(tokens), d.logits(x)])


def layers_graph(model: Checkpoint, layers: range) -> Graph:
    """`(x, positions)` to x after these layers, or after the model's last to its last row.

    The states are each layer's keys and values, (1, groups, capacity, head size).
    """
    d, a, count = _Decoder(model), model.architecture, symbol("tokens")
    inputs = x, positions = Tensor((count, model.width), F32), Tensor((count,), I32)
    turns = cache(lambda rotary: d.turns(positions, rotary))
    for layer in layers:
        name, window = f"blk.{layer}.", a.windows[layer]
        q, k, v = d.heads(d.norm(x, name + "attn_norm"), name, turns(a.rotary_of(layer)))
        keys, values = (d.cached(new, positions) for new in (k, v))
        if layer == len(a.windows) - 1:  # Only the last token's result is ever used.
            x, q, positions = (d.b.apply(Slice(0, count - 1, 1), y) for y in (x, q, positions))
        y = d.linear(d.attended(q, keys, values, positions, window), name + "attn_output")
        x = d.b.apply(add, x, d.norm(y, name + "post_attention_norm"))
        y = d.feed_forward(d.norm(x, name + "ffn_norm"), name)
        x = d.b.apply(add, x, d.norm(y, name + "post_ffw_norm"))
    return d.b.finish(inputs, [x], d.states)


class _Decoder:
    def __init__(self, model: Checkpoint) -> None:
        self.b, self.states = Builder(), list[State]()
        self._model, self._a = model, model.architecture
        self._matrices: dict[tuple[str, ...], Tensor] = {}

    def embedded(self, tokens: Tensor) -> Tensor:
        type, table = self._model.type_of(EMBEDDING), self._matrix(EMBEDDING)
        if type == "F32":
            x = self.b.apply(Gather(0), table, tokens)
        else:
            x = self.b.apply(LowBitRows(encoding_of(type)), tokens, table)
        if self._a.family == "gemma3":
            return self.b.apply(multiply, x, self._model.width**0.5)
        return x

    def logits(self, x: Tensor) -> Tensor:
        b, matrix = self.b, OUTPUT if OUTPUT in self._model.tensors else EMBEDDING
        y = self.linear(self.norm(x, "output_norm"), matrix.removesuffix(".weight"))
        if cap := self._a.logit_cap:
            return b.apply(multiply, b.apply(tanh, b.apply(multiply, y, 1 / cap)), cap)
        return y

    def turns(self, positions: Tensor, rotary: Rotary) -> list[Tensor]:
        """Cosines and sines, (tokens, 1, 2, half a head). The first half's sines are negated."""
        b, frequencies = self.b, rotary.frequencies(self._a.head_size)
        if SLOWING in self._model.tensors:
            frequencies = frequencies / self._model.tensors[SLOWING].floats()
        column = reshape(b, cast(b, positions, F32), (positions.size, 1, 1, 1))
        angles = b.apply(multiply, column, np.stack([-frequencies, frequencies]).astype(F32))
        return [b.apply(multiply, b.apply(f, angles), rotary.magnitude) for f in (cos, sin)]

    def heads(self, x: Tensor, layer: str, turns: list[Tensor]) -> list[Tensor]:
        """The queries, keys and values, each (tokens, heads, head size)."""
        b, a, count = self.b, self._a, x.shape[0]
        names = [f"{layer}attn_{letter}" for letter in "qkv"]
        y = reshape(b, self.linear(x, *names), (count, a.heads + 2 * a.groups, a.head_size))
        qk, v = split(b, y, (a.heads + a.groups, a.groups), 1)
        if f"{layer}attn_q_norm.weight" in self._model.tensors:
            scales = np.stack([self._scales(f"{name}_norm") for name in names[:2]])
            each = constant(scales.repeat((a.heads, a.groups), 0))
            qk = rms_norm(b, qk, each, epsilon=a.epsilon)
        # The rotary embedding: channel i of a head turns together with channel i + half.
        halves = reshape(b, qk, (*qk.shape[:2], 2, a.head_size // 2))
        swapped = b.apply(Slice(2, 1, 2, -1), halves)
        terms = (b.apply(multiply, *pair) for pair in zip((halves, swapped), turns, strict=True))
        return [*split(b, reshape(b, b.apply(add, *terms), qk.shape), (a.heads, a.groups), 1), v]

    def cached(self, new: Tensor, positions: Tensor) -> Tensor:
        """A new state, with the tokens' keys or values written into it."""
        (_, groups, size), dtype = new.shape, self._model.cache_type
        before = Tensor((1, groups, symbol("capacity", 1024), size), dtype)
        after = self.b.apply(WriteCache(), before, self._by_head(new), self._first(positions))
        empty = np.zeros((1, int(groups), 0, int(size)), dtype)
        self.states.append(State(before, after, empty, len(self.states)))
        return after

    def attended(self, q: Tensor, keys: Tensor, values: Tensor, at: Tensor, window: int) -> Tensor:
        attention = CachedAttention(self._a.attention_scale, window)
        y = self.b.apply(attention, self._by_head(q), keys, values, self._first(at))
        count, heads, size = q.shape
        return reshape(self.b, transpose(self.b, y, (0, 2, 1, 3)), (count, heads * size))

    def feed_forward(self, x: Tensor, layer: str) -> Tensor:
        gate = self.b.apply(_ACTIVATIONS[self._a.activation], self.linear(x, layer + "ffn_gate"))
        hidden = self.b.apply(multiply, gate, self.linear(x, layer + "ffn_up"))
        return self.linear(hidden, layer + "ffn_down")

    def norm(self, x: Tensor, name: str) -> Tensor:
        """x itself, if the model has no such norm."""
        if f"{name}.weight" not in self._model.tensors:
            return x
        self.b.origin = (name,)
        return rms_norm(self.b, x, constant(self._scales(name)), epsilon=self._a.epsilon)

    def linear(self, x: Tensor, *names: str) -> Tensor:
        """The layers' results side by side. Layers that are alike make one product."""
        b, model, weights = self.b, self._model, [f"{name}.weight" for name in names]
        biases = [f"{name}.bias" for name in names]
        kinds = {
            (model.type_of(w), y in model.tensors) for w, y in zip(weights, biases, strict=True)
        }
        if len(kinds) > 1:
            return concat(b, [self.linear(x, *names[:-1]), self.linear(x, names[-1])], 1)
        b.origin, ((type, has_bias),) = names, kinds
        matrix = self._matrix(*weights)
        if type == "F32":
            y = b.apply(MatMul(), x, np.asarray(matrix.value).T)
        else:
            y = b.apply(LowBitMatMul(encoding_of(type), type not in FLOAT_TYPES), x, matrix)
        if has_bias:
            y = b.apply(add, y, self._joined(biases, [model.tensors[y].floats() for y in biases]))
        return y

    def _matrix(self, *names: str) -> Tensor:
        if names not in self._matrices:
            rows = [self._model.tensors[name].rows(self._model.type_of(name)) for name in names]
            self._matrices[names] = constant(self._joined(names, rows))
        return self._matrices[names]

    def _joined(self, names: Sequence[str], parts: list[NDArray]) -> NDArray:
        """With the channels that turn together half a head apart, where vectors can turn them."""
        for at, (name, rows) in enumerate(zip(names, parts, strict=True)):
            if self._a.is_interleaved and (".attn_q." in name or ".attn_k." in name):
                pairs = rows.reshape(-1, self._a.head_size // 2, 2, *rows.shape[1:])
                parts[at] = pairs.swapaxes(1, 2).reshape(rows.shape)
        return np.concatenate(parts) if parts[1:] else parts[0]

    def _scales(self, norm: str) -> NDArray:
        return self._model.tensors[f"{norm}.weight"].floats() + self._a.norm_offset

    def _by_head(self, x: Tensor) -> Tensor:
        return transpose(self.b, reshape(self.b, x, (1, *x.shape)), (0, 2, 1, 3))

    def _first(self, positions: Tensor) -> Tensor:
        return self.b.apply(Slice(0, 0, 1), positions)
