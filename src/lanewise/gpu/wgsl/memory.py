"""Loads and stores of views, four lanes of the last axis at a time.

A position names the first lane, which is a multiple of 4. In registers every type is the bits of a
vec4u, with float16 widened to float32, and smaller integers filled up with zeros.
"""

from collections.abc import Sequence

from lanewise.gpu.wgsl.shader import Shader, every, literal
from lanewise.graph import Dim, DType, View
from lanewise.graph.destination import Destination
from lanewise.graph.dims import ceil_div, fixed
from lanewise.graph.tensor import F16, F32

LANES = 4


def in_vectors(shape: Sequence[Dim]) -> tuple[int, ...]:
    """`shape`, with its last axis counted in vectors."""
    *outer, last = fixed(shape)
    return (*outer, ceil_div(last, LANES))


def vector_at(k: Shader, index: str, shape: Sequence[Dim]) -> list[str]:
    """The position of a vector that is numbered in row-major order."""
    *outer, last = k.unravel(index, in_vectors(shape))
    return [*outer, k.let(f"{last} * {LANES}u")]


def _strides(view: View) -> list[int]:
    return [0 if size == 1 else int(x) for size, x in zip(view.shape, view.strides, strict=True)]


def is_aligned(view: View) -> bool:
    """Whether each row is dense, and starts on a vector's boundary."""
    *outer, step = _strides(view)
    return step == 1 and not any(x % LANES for x in (view.offset, *outer))


class Array:
    """Its lanes are `pitch` elements apart. If that is not 1, a position may start anywhere."""

    def __init__(self, k: Shader, view: View, pitch: int = 1) -> None:
        self._k, self._view, self._pitch = k, view, pitch
        strides = _strides(view)
        self._offset = k.number(view.offset)
        self._strides = [literal(x) if x in (0, 1) else k.number(x) for x in strides]
        self._length = k.number(view.shape[-1])
        self._has_tail = view.shape[-1] % (LANES * pitch) != 0
        self._is_half = view.dtype == F16
        #: WGSL has no integers below 32 bits, so several share a word.
        self._per_word = 1 if self._is_half else 4 // view.dtype.itemsize
        self._is_repeated = strides[-1] == 0
        self._is_aligned = pitch == self._per_word == 1 and is_aligned(view)
        # Every buffer is padded to whole vectors, so a tail that ends it may be stored whole.
        end = (view.offset + view.shape[-1]) * view.dtype.itemsize
        self._may_spill = not self._has_tail or end == view.buffer.size

    def load(self, position: Sequence[str], inside: str = "true", fill: int | None = None) -> str:
        """Lanes past the end, and all if not `inside`, hold `fill`. Without one, anything."""
        k, address = self._k, self._address(position)
        lanes = [inside] * LANES
        if self._has_tail and (fill is not None or not (self._is_aligned or self._is_repeated)):
            lanes = [every(inside, self._has_lane(position, lane)) for lane in range(LANES)]
        if self._is_aligned:
            at = _or_zero(f"{address} / {LANES}u", inside)
            value = f"{k.bind(self._view.buffer, f'vec4<{self._element}>')}[{at}]"
            value = f"bits(vec4f({value}))" if self._is_half else value
        elif self._is_repeated:
            value = f"vec4u({self._load_one(_or_zero(address, inside))})"
        else:
            addresses = map(_or_zero, self._lane_addresses(address), lanes)
            value = f"vec4u({', '.join(map(self._load_one, addresses))})"
        if fill is not None and lanes[0] != "true":
            value = f"select(vec4u({literal(fill)}), {value}, vec4<bool>({', '.join(lanes)}))"
        return k.let(value)

    def store(self, position: Sequence[str], value: str) -> None:
        k, address = self._k, self._address(position)
        value = k.let(f"vec4<f16>(floats({value}))" if self._is_half else value)
        if self._is_aligned and self._may_spill:
            memory = k.bind(self._view.buffer, f"vec4<{self._element}>")
            k.do(f"{memory}[{address} / {LANES}u] = {value};")
            return
        for lane, at in enumerate(self._lane_addresses(address)):
            with k.block(f"if ({self._has_lane(position, lane) if self._has_tail else 'true'})"):
                self._store_one(at, f"{value}[{lane}]")

    @property
    def _element(self) -> str:
        return "f16" if self._is_half else "u32"

    def _address(self, position: Sequence[str]) -> str:
        terms = (f"{at} * {x}" for at, x in zip(position, self._strides, strict=True) if x != "0u")
        return self._k.let(" + ".join([self._offset, *terms]))

    def _lane_addresses(self, address: str) -> list[str]:
        lanes = range(0, LANES * self._pitch, self._pitch)
        return [self._k.let(f"{address} + {lane}u * {self._strides[-1]}") for lane in lanes]

    def _has_lane(self, position: Sequence[str], lane: int) -> str:
        return f"{position[-1]} + {lane * self._pitch}u < {self._length}"

    def _field(self, address: str) -> str:
        width = 32 // self._per_word
        return f"{address} % {self._per_word}u * {width}u, {width}u"

    def _load_one(self, address: str) -> str:
        memory = self._k.bind(self._view.buffer, self._element)
        if self._per_word > 1:
            return f"extractBits({memory}[{address} / {self._per_word}u], {self._field(address)})"
        value = f"{memory}[{address}]"
        return f"bitcast<u32>(f32({value}))" if self._is_half else value

    def _store_one(self, address: str, value: str) -> None:
        k = self._k
        if self._per_word == 1:
            k.do(f"{k.bind(self._view.buffer, self._element)}[{address}] = {value};")
            return
        word = f"&{k.bind(self._view.buffer, 'atomic<u32>')}[{address} / {self._per_word}u]"
        k.do(f"atomicAnd({word}, insertBits(~0u, 0u, {self._field(address)}));")
        k.do(f"atomicOr({word}, insertBits(0u, {value}, {self._field(address)}));")


class Output:
    """An array whose stores go through the fused epilogue."""

    def __init__(
        self, k: Shader, out: Destination[View], dtype: DType = F32, pitch: int = 1
    ) -> None:
        self._k, self._out = k, out
        self._array, *self._operands = (Array(k, part, pitch) for part in out.parts)
        self._dtype = dtype

    def operands(self, position: Sequence[str], inside: str = "true") -> list[str]:
        """The epilogue's other operands. A kernel may load them early, to hide their latency."""
        values = []
        for array, view in zip(self._operands, self._out.operands, strict=True):
            if view.shape[-1] == self._out.shape[-1]:
                values.append(array.load(position, inside))
            else:
                is_there = f"{position[-1]} < {self._k.number(view.shape[-1])}"
                values.append(array.load(position, every(inside, is_there), fill=0))
        return values

    def store(
        self, position: Sequence[str], value: str, inside: str, operands: Sequence[str] = ()
    ) -> None:
        out = self._out
        with self._k.block(f"if ({inside})"):
            if out.epilogue is not None:
                values = [value, *(operands or self.operands(position))]
                dtypes = [self._dtype, *(view.dtype for view in out.operands)]
                value = self._k.apply(out.epilogue.vector, *zip(values, dtypes, strict=True))
            self._array.store(position, value)


def _or_zero(address: str, inside: str) -> str:
    """WGSL may end a thread that reads out of bounds, even if it ignores what it gets."""
    return address if inside == "true" else f"select(0u, {address}, {inside})"
