"""Strided arrays: loads, stores and gathers, with their byte offsets and masks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from lanewise.graph import DType
from lanewise.graph.dims import dense_strides
from lanewise.graph.tensor import BOOL, F16, I32, I64, U8, U16
from lanewise.lang.conversions import convert, from_float16_bits, register_type, to_float16_bits
from lanewise.lang.emitter import code, target
from lanewise.lang.index import Index, Size, as_scalar
from lanewise.lang.lanes import Lanes, vectors
from lanewise.lang.shuffles import part, repeat, shuffle
from lanewise.lang.vec import Operand, Vec, alike, ir_type, lanes_of, splat

#: One position for each axis, of which at most one is `Lanes`.
Position: TypeAlias = Size | Lanes | tuple[Size | Lanes, ...]

#: Where displacements are unsigned, no array lies below this.
LOWEST_ADDRESS = 1 << 19
_STORED_AS = {F16: U16, BOOL: U8}


@dataclass(frozen=True)
class Array:
    """Elements in memory. `x[i, j]` is a scalar, `x[i, lanes]` a vector, and `x.at(i)` a row.

    Any strides work, on the axis of the lanes too, where 1 and 0 are fast. Nothing is checked: a
    kernel stays inside the shape. Float16 is loaded as float32, and rounded when it is stored.
    """

    pointer: str
    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    #: In bytes.
    offset: Size = 0
    #: For each axis that wraps around, its period. See `View.ring`.
    periods: tuple[int, ...] = ()

    @staticmethod
    def at_address(address: Size, dtype: DType, shape: tuple[Size, ...]) -> Array:
        """A dense array."""
        pointer = code().pure(f"inttoptr {as_scalar(address)} to ptr")
        return Array(pointer, dtype, shape, dense_strides(shape))

    @staticmethod
    def on_stack(shape: tuple[int, ...], dtype: DType) -> Array:
        """A small array that lasts for one call of the kernel."""
        strides = dense_strides(shape)
        size = shape[0] * strides[0] * dtype.itemsize
        return Array(code().stack_slot(f"[{size} x i8]", 64), dtype, shape, strides)

    @property
    def address(self) -> Size:
        return Index({code().pure(f"ptrtoint ptr {self.pointer} to i64"): 1}) + self.offset

    def at(self, *leading: Size | slice) -> Array:
        """The part at these positions of the first axes. `:` keeps an axis, `a:b` a part of it."""
        offset, kept = self.offset, []
        periods = (*self.periods, *[0] * len(self.shape))
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            index = leading[axis] if axis < len(leading) else slice(None)
            if isinstance(index, slice):
                first = 0 if index.start is None else index.start
                count = (size if index.stop is None else index.stop) - first
                kept.append((count, stride, periods[axis]))
                offset = offset + self._bytes_to(first, stride)
            else:
                offset = offset + self._bytes_to(index, stride, periods[axis])
        columns = zip(*kept, strict=True) if kept else ((), (), ())
        shape, strides, periods = columns
        return Array(self.pointer, self.dtype, shape, strides, offset, periods)

    def from_column(self, first: Size) -> Array:
        """Without the elements before `first` along the last axis."""
        return self.at(*[slice(None)] * (len(self.shape) - 1), slice(first, None))

    def flat(self, count: Size) -> Array:
        """`count` neighbours in memory from the first element on, whatever axes they belong to."""
        return Array(self.pointer, self.dtype, (count,), (1,), self.offset)

    def bits_as(self, dtype: DType) -> Array:
        """The same memory as another type. If its size differs, the last axis must be dense."""
        if dtype.itemsize == self.dtype.itemsize:
            return replace(self, dtype=dtype)

        def scaled(size: Size) -> Size:
            return size * self.dtype.itemsize // dtype.itemsize

        shape = (*self.shape[:-1], scaled(self.shape[-1]))
        return replace(self, dtype=dtype, shape=shape, strides=(*map(scaled, self.strides[:-1]), 1))

    def vectors(self, width: int | None = None) -> Iterator[Lanes]:
        """Loops over the last axis."""
        return vectors(self.shape[-1], width=width)

    def __getitem__(self, position: Position) -> Vec:
        return self.load(position)

    def __setitem__(self, position: Position, value: Operand) -> None:
        self.store(position, value)

    def load(self, position: Position, *, unchanging: bool = False) -> Vec:
        """Lanes that are not in use are 0. Loads of an `unchanging` place are shared."""
        pointer, lanes, stride = self._locate(position)
        dtype = _STORED_AS.get(self.dtype, self.dtype)
        emit = code().pure if unchanging else code().value

        def plain(width: int) -> Vec:
            if width > 1 and width * dtype.itemsize == 4 and target().widens_short_vectors:
                # As a vector, so few bytes would be widened to fill a register.
                return Vec(emit(f"load i32, ptr {pointer}, align 1"), I32, 1).bits_as(dtype)
            return Vec(emit(f"load {ir_type(dtype, width)}, ptr {pointer}, align 1"), dtype, width)

        if stride == 0:
            return lanes.keep(self._decode(plain(1)).spread(lanes.width), 0)
        if lanes.count == 0:
            return splat(0, register_type(self.dtype), lanes.width)
        if stride == 1 and lanes.is_whole:
            return self._decode(plain(lanes.width))
        zeros = splat(0, dtype, lanes.width)
        has_masks = dtype.itemsize in target().masked_load_sizes
        if stride == 1 and (count := _narrower(lanes, has_masks)):
            picks = [*range(count), *range(lanes.width + count, 2 * lanes.width)]
            return self._decode(shuffle(repeat(plain(count), lanes.width), picks, zeros))
        name, place = self._spread_pointer(pointer, lanes, stride, "load", "gather", zeros)
        arguments = [place, ("i32", "1"), *((x.type, x.name) for x in (lanes.mask(), zeros))]
        loaded = emit(code().call_text(name, zeros.type, arguments))
        return self._decode(Vec(loaded, dtype, lanes.width))

    def store(self, position: Position, value: Operand, *, streaming: bool = False) -> None:
        """A `streaming` store bypasses the caches. Its vector must be whole and aligned."""
        pointer, lanes, stride = self._locate(position)
        typed, _ = alike(value, splat(0, register_type(self.dtype), lanes.width))
        bits = self._encode(typed)
        if lanes.count == 0:
            return
        if lanes.count == 1 or (stride == 1 and lanes.is_whole):
            bits = part(bits, 0, 1) if lanes.count == 1 else bits
            how = f"{bits.width * bits.dtype.itemsize}, !nontemporal !0" if streaming else "1"
            code().do(f"store {bits}, ptr {pointer}, align {how}")
        elif stride == 1 and (count := _narrower(lanes, target().masks_stores)):
            code().do(f"store {part(bits, 0, count)}, ptr {pointer}, align 1")
        else:
            name, place = self._spread_pointer(pointer, lanes, stride, "store", "scatter", bits)
            mask = lanes.mask()
            arguments = [(bits.type, bits.name), place, ("i32", "1"), (mask.type, mask.name)]
            code().do(code().call_text(name, "void", arguments))

    def gather(self, indices: Vec, mask: Vec) -> Vec:
        """The elements of a 1-D array at `indices`. Where `mask` is false, 0 and no access."""
        zeros = splat(0, _STORED_AS.get(self.dtype, self.dtype), indices.width)
        offsets = convert(indices, I64) * as_scalar(self.strides[0])
        place = self._pointers(self._locate(0)[0], offsets)
        name = f"llvm.masked.gather.{zeros.suffix}.v{indices.width}p0"
        arguments = [place, ("i32", "1"), (mask.type, mask.name), (zeros.type, zeros.name)]
        loaded = code().value(code().call_text(name, zeros.type, arguments))
        return self._decode(Vec(loaded, zeros.dtype, indices.width))

    def prefetch(self, position: Position, *, level: int = 1) -> None:
        """Asks for a cache line ahead of its use. It can't fault, even outside the array."""
        hints = [("i32", str(hint)) for hint in (0, 4 - level, 1)]
        place = ("ptr", self._locate(position)[0])
        code().do(code().call_text("llvm.prefetch.p0", "void", [place, *hints]))

    def _locate(self, position: Position) -> tuple[str, Lanes, Size]:
        """The address of the first element, the lanes, and the stride between them."""
        indices = position if isinstance(position, tuple) else (position,)
        lanes = Lanes.whole(0, 1)
        stride: Size = 1
        offset, pointer = self.offset, self.pointer
        periods = (*self.periods, *[0] * len(indices))
        for axis, (index, its_stride) in enumerate(zip(indices, self.strides, strict=True)):
            if isinstance(index, Lanes):
                lanes, stride, index = index, its_stride if index.width > 1 else 1, index.start
            offset = offset + self._bytes_to(index, its_stride, periods[axis])
        number = offset.number if isinstance(offset, Index) else offset
        never_wraps = target().has_unsigned_displacements and 0 < number < LOWEST_ADDRESS
        # The number last, to become a displacement.
        for piece, flag in ((offset - number, ""), (number, "nuw " * never_wraps)):
            if piece != 0:
                pointer = code().pure(f"getelementptr {flag}i8, ptr {pointer}, {as_scalar(piece)}")
        return pointer, lanes, stride

    def _bytes_to(self, index: Size, stride: Size, period: int = 0) -> Size:
        return (index % period if period else index) * stride * self.dtype.itemsize

    def _spread_pointer(
        self, pointer: str, lanes: Lanes, stride: Size, dense: str, strided: str, like: Vec
    ) -> tuple[str, tuple[str, str]]:
        """The masked intrinsic for these lanes, and its pointer operand."""
        if stride == 1:
            return f"llvm.masked.{dense}.{like.suffix}.p0", ("ptr", pointer)
        if isinstance(stride, int) and abs(stride) * lanes.width < 2**28:
            offsets = lanes_of([index * stride for index in range(lanes.width)], I32)
        else:
            offsets = lanes_of(range(lanes.width), I64) * as_scalar(stride)
        name = f"llvm.masked.{strided}.{like.suffix}.v{lanes.width}p0"
        return name, self._pointers(pointer, offsets)

    def _pointers(self, pointer: str, offsets: Vec) -> tuple[str, str]:
        element = f"[{self.dtype.itemsize} x i8]"
        pointers = code().pure(f"getelementptr {element}, ptr {pointer}, {offsets}")
        return f"<{offsets.width} x ptr>", pointers

    def _decode(self, bits: Vec) -> Vec:
        return from_float16_bits(bits) if self.dtype == F16 else convert(bits, self.dtype)

    def _encode(self, value: Vec) -> Vec:
        if self.dtype == F16:
            return to_float16_bits(value)
        return convert(value, U8) if self.dtype == BOOL else value


def _narrower(lanes: Lanes, has_masks: bool) -> int:
    """The lane count, if it is better moved as a narrower vector than under a mask, else 0."""
    count = lanes.count
    return count if isinstance(count, int) and (count.bit_count() == 1 or not has_masks) else 0
