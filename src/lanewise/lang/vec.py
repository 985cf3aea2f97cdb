"""SIMD values in registers, and arithmetic on them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, TypeAlias

import numpy as np

from lanewise.graph import DType
from lanewise.graph.tensor import BOOL, F32
from lanewise.lang.emitter import code, target

#: A Python number takes the type and width of the value that it meets.
Operand: TypeAlias = "Vec | float"

_FLOAT_TYPES = {2: "half", 4: "float", 8: "double"}


@cache
def ir_type(dtype: DType, width: int = 1) -> str:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    element = _FLOAT_TYPES[dtype.itemsize] if dtype.kind == "f" else f"i{bits}"
    return element if width == 1 else f"<{width} x {element}>"


def _operator(
    floats: str, signed: str, unsigned: str = "", *, swap: bool = False
) -> Callable[[Vec, Operand], Vec]:
    def apply(self: Vec, other: Operand) -> Vec:
        a, b = alike(other, self) if swap else alike(self, other)
        opcode = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        if not opcode:
            raise TypeError(f"this operator is not defined for {a.dtype}")
        dtype = BOOL if "cmp" in opcode else a.dtype
        return Vec(code().pure(f"{opcode} {a} , {b.name}"), dtype, a.width)

    return apply


class Vec:
    """`width` lanes of one type. A width of 1 is a scalar, which spreads over any vector it meets.

    Operators are IEEE's for floats and wrap around for integers. Comparisons give bool lanes.
    """

    __slots__ = ("dtype", "known", "name", "scalar", "width")

    def __init__(self, name: str, dtype: DType, width: int, known: float | None = None) -> None:
        self.name = name
        self.dtype = dtype
        self.width = width
        #: The value of every lane, if this is a constant.
        self.known = known
        #: What every lane holds, if this was spread from a scalar.
        self.scalar: Vec | None = None

    @property
    def type(self) -> str:
        return ir_type(self.dtype, self.width)

    @property
    def suffix(self) -> str:
        """The type as an overloaded intrinsic's name spells it."""
        element = f"f{8 * self.dtype.itemsize}" if self.dtype.kind == "f" else ir_type(self.dtype)
        return element if self.width == 1 else f"v{self.width}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value is known only at run time: use select() or when()")

    __add__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "")
    __and__ = _operator("", "and")
    __or__ = _operator("", "or")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __radd__ = _operator("fadd", "add", swap=True)
    __rsub__ = _operator("fsub", "sub", swap=True)
    __rmul__ = _operator("fmul", "mul", swap=True)
    __rtruediv__ = _operator("fdiv", "", swap=True)
    __rand__ = _operator("", "and", swap=True)
    __ror__ = _operator("", "or", swap=True)
    __rlshift__ = _operator("", "shl", swap=True)
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    __eq__ = _operator("fcmp oeq", "icmp eq")  # type: ignore[assignment]
    __ne__ = _operator("fcmp une", "icmp ne")  # type: ignore[assignment]

    def equals(self, other: Operand) -> Vec:
        """`==`, under a name that type checkers know to give lanes."""
        return _operator("fcmp oeq", "icmp eq")(self, other)

    def __neg__(self) -> Vec:
        if self.dtype.kind != "f":
            return 0 - self
        return Vec(code().pure(f"fneg {self}"), self.dtype, self.width)

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        if self.dtype.kind == "f":
            return overloaded("fabs", self)
        return maximum(self, -self) if self.dtype.kind == "i" else self

    def bits_as(self, dtype: DType) -> Vec:
        """The same bits as another type. The number of lanes changes if the types' sizes differ."""
        width = self.width * self.dtype.itemsize // dtype.itemsize
        if ir_type(dtype, width) == self.type:
            return Vec(self.name, dtype, width)
        return Vec(code().pure(f"bitcast {self} to {ir_type(dtype, width)}"), dtype, width)

    def spread(self, width: int) -> Vec:
        """A scalar in every one of `width` lanes."""
        if width == self.width:
            return self
        if self.width != 1:
            raise TypeError(f"{self.width} lanes meet {width}")
        if self.known is not None:
            return splat(self.known, self.dtype, width)
        result = _from_first_lane(_with_first_lane(self, width))
        result.scalar = self
        return result


def _with_first_lane(scalar: Vec, width: int) -> Vec:
    text = f"insertelement {ir_type(scalar.dtype, width)} poison, {scalar}, i64 0"
    return Vec(code().pure(text), scalar.dtype, width)


def _from_first_lane(x: Vec) -> Vec:
    text = f"shufflevector {x}, {x.type} poison, <{x.width} x i32> zeroinitializer"
    return Vec(code().pure(text), x.dtype, x.width)


def in_first_lane(scalar: Vec) -> Vec:
    """A 128-bit register whose other lanes hold anything, and which LLVM can't see through."""
    x = _with_first_lane(scalar, 16 // scalar.dtype.itemsize)
    if not target().register_class:
        return x
    text = f'call {x.type} asm "", "={target().register_class},0"({x}) memory(none)'
    return Vec(code().pure(text), x.dtype, x.width)


def by_lane(x: Vec) -> Vec:
    """`x` as a factor, taken straight from one lane if it is a spread scalar and the target can."""
    if x.scalar is None or not target().multiplies_by_lane or x.width * x.dtype.itemsize != 16:
        return x
    return _from_first_lane(in_first_lane(x.scalar))


def _literal(value: float, dtype: DType) -> str:
    if dtype.kind == "f":  # LLVM spells every float as the double that equals it.
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    if dtype.kind == "b":
        return "true" if value else "false"
    if value != int(value):
        raise TypeError(f"{value} meets lanes of {dtype}")
    half = 1 << 8 * dtype.itemsize - 1
    return str((int(value) + half) % (2 * half) - half)


def splat(value: float, dtype: DType = F32, width: int | None = None) -> Vec:
    """A constant in every lane, by default of a whole float32 register."""
    width = width or target().lanes
    text = _literal(value, dtype)
    return Vec(text if width == 1 else f"splat ({ir_type(dtype)} {text})", dtype, width, value)


def lanes_of(values: Sequence[float], dtype: DType) -> Vec:
    """A constant with its own value in each lane."""
    if len(values) == 1:
        return splat(values[0], dtype, 1)
    listed = ", ".join(f"{ir_type(dtype)} {_literal(value, dtype)}" for value in values)
    return Vec(f"<{listed}>", dtype, len(values))


def alike(*operands: Operand) -> list[Vec]:
    """The operands with one type and width. Types never convert by themselves."""
    dtype, width = F32, 0
    for x in operands:
        if isinstance(x, Vec):
            if width and x.dtype != dtype:
                raise TypeError(f"lanes of {dtype} and {x.dtype} meet: convert one")
            dtype, width = x.dtype, max(width, x.width)
    width = width or 1
    return [x.spread(width) if isinstance(x, Vec) else splat(x, dtype, width) for x in operands]


def intrinsic(name: str, dtype: DType, width: int, *arguments: Vec) -> Vec:
    """Calls `llvm.<name>`. One that only some CPUs have belongs in an `Instruction`."""
    typed = [(x.type, x.name) for x in arguments]
    text = code().call_text(f"llvm.{name}", ir_type(dtype, width), typed)
    return Vec(code().pure(text), dtype, width)


def overloaded(name: str, *operands: Operand) -> Vec:
    """Calls a portable intrinsic whose operands and result have one type."""
    first, *others = alike(*operands)
    return intrinsic(f"{name}.{first.suffix}", first.dtype, first.width, first, *others)


def select(condition: Vec, if_true: Operand, if_false: Operand) -> Vec:
    a, b = alike(if_true, if_false)
    width = max(a.width, condition.width)
    a, b = a.spread(width), b.spread(width)
    return Vec(code().pure(f"select {condition}, {a}, {b}"), a.dtype, width)


def fma(a: Operand, b: Operand, c: Operand) -> Vec:
    """a·b + c, rounded once where the target can, and otherwise twice."""
    x, y, z = alike(a, b, c)
    if x.dtype.kind == "f" and target().has_relaxed_fma:
        return overloaded("fmuladd", x, y, z)
    if x.dtype.kind != "f" or not target().has_fma:
        return x * y + z
    return overloaded("fma", by_lane(x), y if x.scalar is not None else by_lane(y), z)


def is_nan(x: Vec) -> Vec:
    return Vec(code().pure(f"fcmp uno {x}, {x.name}"), BOOL, x.width)


def _extreme(name: str, beats: Callable[[Vec, Vec], Vec], a: Operand, b: Operand, nan: bool) -> Vec:
    x, y = alike(a, b)
    if x.dtype.kind != "f":
        return overloaded(("s" if x.dtype.kind == "i" else "u") + name[:3], x, y)
    if target().has_nan_maximum:
        return overloaded(name, x, y)
    if x.known is not None:
        x, y = y, x
    result = select(beats(y, x), y, x)  # One instruction, which keeps a NaN in x but not in y.
    y_is_a_number = y.known is not None and y.known == y.known
    return result if y_is_a_number or not nan else select(is_nan(y), y, result)


def maximum(a: Operand, b: Operand, *, nan: bool = True) -> Vec:
    """NaN if either is. Without `nan`, a NaN in `b` may be lost, which may be faster."""
    return _extreme("maximum", Vec.__gt__, a, b, nan)


def minimum(a: Operand, b: Operand, *, nan: bool = True) -> Vec:
    """NaN if either is. Without `nan`, a NaN in `b` may be lost, which may be faster."""
    return _extreme("minimum", Vec.__lt__, a, b, nan)


def clamp(x: Vec, low: Operand, high: Operand) -> Vec:
    return minimum(maximum(x, low), high)


def _unary(name: str) -> Callable[[Vec], Vec]:
    return lambda x: overloaded(name, x)


sqrt = _unary("sqrt")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
round_even = _unary("roundeven")


def copy_sign(magnitude: Operand, sign: Operand) -> Vec:
    return overloaded("copysign", magnitude, sign)


def divide_integers(a: Operand, b: Operand) -> Vec:
    """Rounds toward zero. Division by zero gives 0 and overflow wraps, where a CPU would trap."""
    x, y = alike(a, b)
    signed = x.dtype.kind == "i"
    special: Any = y.equals(0) | y.equals(-1) if signed else y.equals(0)
    quotient = _operator("", "sdiv", "udiv")(x, select(special, 1, y))
    return select(special, x * y, quotient)
