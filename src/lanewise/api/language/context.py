"""The tokens that a model has read, and their key-value cache."""

import math

import numpy as np

from lanewise.api.language.programs import Programs
from lanewise.base.memory import aligned_zeros
from lanewise.graph import NDArray
from lanewise.graph.tensor import F32, I32

#: A prompt is read so many tokens at a time, which bounds the memory of the inner tensors.
_BATCH = 256
_FIRST_CAPACITY = 256


class Context:
    """The cache doubles as it fills, so a long limit costs nothing until it is used."""

    def __init__(self, programs: Programs, limit: int) -> None:
        self.tokens: list[int] = []
        self._programs, self._limit = programs, limit
        self._no_tokens, self._no_rows = np.empty(0, I32), np.empty((0, programs.width), F32)
        self._cache = self._new_cache(0)
        self._states: list[list[NDArray]] = []

    def rewind(self, tokens: list[int]) -> list[int]:
        """Keeps what `tokens` starts with, and gives the rest, which is never empty."""
        held, kept = self.tokens, min(len(self.tokens), len(tokens) - 1)
        if held[:kept] != tokens[:kept]:
            kept = next(at for at in range(kept) if held[at] != tokens[at])
        del held[kept:]
        return tokens[kept:]

    def extend(self, tokens: list[int]) -> NDArray:
        """The logits of the next token. If it is interrupted, no token has been added."""
        ends, start = self._programs.ends, len(self.tokens)
        if start + len(tokens) > self._cache.shape[-2]:
            self._grow(start + len(tokens))
        for at in range(0, len(tokens), _BATCH):
            batch = np.array(tokens[at : at + _BATCH], I32)
            positions = np.arange(start + at, start + at + len(batch), dtype=I32)
            x, _ = ends.run((batch, self._no_rows))
            for (_, layers), states in zip(self._programs.layers, self._states, strict=True):
                (x,) = layers.run((x, positions, *states))
        _, logits = ends.run((self._no_tokens, x))
        self.tokens += tokens
        return logits.reshape(-1)

    def _grow(self, needed: int) -> None:
        capacity = min(max(1 << (needed - 1).bit_length(), _FIRST_CAPACITY), self._limit)
        cache, held = self._new_cache(capacity), len(self.tokens)
        cache[..., :held, :] = self._cache[..., :held, :]
        states = [list(cache[2 * run.start : 2 * run.stop]) for run, _ in self._programs.layers]
        self._cache, self._states = cache, states

    def _new_cache(self, capacity: int) -> NDArray:
        a, dtype = self._programs.architecture, self._programs.cache_type
        shape = (2 * len(a.windows), 1, a.groups, capacity, a.head_size)
        return aligned_zeros(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
