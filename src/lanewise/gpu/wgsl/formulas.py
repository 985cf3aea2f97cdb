"""Elementwise formulas in WGSL, translated from the IR that the vector language traces.

A formula keeps its one source, polynomials and all, so it needs none of WGSL's own `exp` and `log`.
It is translated twice. The quick form uses the adapter's arithmetic, and notes whether every value
stayed in the range in which WGSL defines that. Lanes that left it are done again by the careful
form, on the functions of `floats.wgsl`.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from operator import add, attrgetter

import numpy as np

from lanewise.graph import DType
from lanewise.graph.tensor import F16, F32
from lanewise.lang import Vec, register_type
from lanewise.lang.emitter import Module, code, emitting
from lanewise.lang.host import WEBGPU

#: The quick form takes operands below the first, and holds any other value below the second when
#: it must. Nothing that it computes from those exceeds the third.
_OPERAND, _FACTOR, _FINITE = 2.0**32, 2.0**60, 2.0**126
_SMALLEST_NORMAL, _PAST_FLOAT16 = 2.0**-126, 2.0**16
_ALL_ONES = 2**32 - 1

_TYPES = r"\b(?:float|half|i1|i8|i16|i32)\b"
_VALUE = re.compile(r"%\w+|0x[0-9a-f]{16}|(?<= )-?\d+|true|false")
_RELATIONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "roundeven": "round"}

#: Integers and bools are u32 in both forms, and so are floats in the careful one.
_ON_BITS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "udiv": "{0} / {1}",
    "sdiv": "u32(i32({0}) / i32({1}))",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shl": "{0} << ({1} & 31u)",
    "lshr": "{0} >> ({1} & 31u)",
    "ashr": "u32(i32({0}) >> ({1} & 31u))",
    "umax": "max({0}, {1})",
    "umin": "min({0}, {1})",
    "smax": "u32(max(i32({0}), i32({1})))",
    "smin": "u32(min(i32({0}), i32({1})))",
    "select": "select({2}, {1}, {0} != 0u)",
    "sext": "u32(extractBits(i32({0}), 0u, {width}u))",
    **dict.fromkeys(("zext", "narrow"), "extractBits({0}, 0u, {width}u)"),
    **dict.fromkeys(("freeze", "bitcast", "fpext"), "{0}"),
    **{f"icmp {x}": f"u32({{0}} {_RELATIONS[x]} {{1}})" for x in ("eq", "ne")},
    **{f"icmp u{x}": f"u32({{0}} {sign} {{1}})" for x, sign in _RELATIONS.items()},
    **{f"icmp s{x}": f"u32(i32({{0}}) {sign} i32({{1}}))" for x, sign in _RELATIONS.items()},
}
_CAREFUL = {
    "fadd": "add({0}, {1})",
    "fsub": "add({0}, {1} ^ SIGN)",
    "fmul": "multiply({0}, {1})",
    "fdiv": "divide({0}, {1})",
    "fneg": "{0} ^ SIGN",
    "fabs": "magnitude({0})",
    "sqrt": "root({0})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "copysign": "magnitude({0}) | ({1} & SIGN)",
    "fptrunc": "bitcast<u32>(f32(f16(bitcast<f32>({0}))))",
    "fptosi": "u32(i32(bitcast<f32>({0})))",
    "fptoui": "u32(bitcast<f32>({0}))",
    "sitofp": "bitcast<u32>(f32(i32({0})))",
    "uitofp": "bitcast<u32>(f32({0}))",
    "fcmp uno": "u32(!ordered({0}, {1}))",
    "fcmp une": "u32(!ordered({0}, {1}) | (rank({0}) != rank({1})))",
    **{name: f"whole({{0}}, {x}(roundable({{0}})))" for name, x in _ROUNDINGS.items()},
    **{
        f"fcmp o{x}": f"u32(ordered({{0}}, {{1}}) & (rank({{0}}) {sign} rank({{1}})))"
        for x, sign in _RELATIONS.items()
    },
}
#: Each with the largest magnitude of its result, from those of its operands. None is no float.
_QUICK: dict[str, tuple[str, Callable[..., float | None]]] = {
    "fadd": ("{0} + {1}", lambda a, b: a + b),
    "fsub": ("opaque({0} - {1})", lambda a, b: a + b),
    "fmul": ("{0} * {1}", lambda a, b: a * b),
    "fdiv": ("quotient({0}, {1})", lambda a, b: a * _FACTOR),
    "fneg": ("-{0}", float),
    "fabs": ("abs({0})", float),
    "sqrt": ("sqrt({0})", float),
    "maximum": ("max({0}, {1})", max),
    "minimum": ("min({0}, {1})", max),
    "select": ("select({2}, {1}, {0} != 0u)", lambda _, a, b: max(a, b)),
    "fcmp uno": ("0u", lambda a, b: None),
    "fcmp une": ("u32({0} != {1})", lambda a, b: None),
    **{name: (f"{x}({{0}})", lambda a: a + 1) for name, x in _ROUNDINGS.items()},
    **{f"fcmp o{x}": (f"u32({{0}} {s} {{1}})", lambda a, b: None) for x, s in _RELATIONS.items()},
}
#: The largest u32 that each gives, from those of its operands.
_MOST: dict[str, Callable[..., int]] = {"and": min, "umin": min, "add": add, "bitcast": int}


class UntranslatableError(Exception):
    """A formula needs what WGSL lacks: 64 bits, arithmetic on 8 or 16, or a loop."""


@dataclass(frozen=True)
class _Instruction:
    result: str
    opcode: str
    #: The IR's types, in the order in which it names them.
    types: tuple[str, ...]
    operands: tuple[str, ...]

    @staticmethod
    def parsed(line: str) -> "_Instruction":
        result, _, text = line.strip().rpartition(" = ")
        words, types = text.split(), tuple(re.findall(_TYPES, text))
        opcode = " ".join(words[:2]) if words[0].endswith("cmp") else words[0]
        if intrinsic := re.search(r"@llvm\.(\w+)", text):
            opcode = intrinsic[1]
        elif opcode == "trunc":
            opcode = "narrow"
        elif opcode == "br":
            opcode = "if" if "branch_weights" in text else "jump" if words[1] == "label" else "loop"
        elif opcode.endswith(":"):
            opcode = opcode.rstrip("0123456789:")
        if re.search(r"double|i64", text):
            raise UntranslatableError
        return _Instruction(result, opcode, types, tuple(_VALUE.findall(text)))

    def on_bits(self, *operands: str) -> str:
        template = _CAREFUL.get(self.opcode) or _ON_BITS.get(self.opcode)
        widths = [int(x[1:]) for x in self.types if x[0] == "i"]
        is_sized = self.opcode in ("select", "sext", "zext", "narrow", "bitcast")
        if template is None or (not is_sized and {8, 16} & {*widths}):
            raise UntranslatableError
        text = template.format(*operands, width=min(widths, default=32))
        return f"extractBits({text}, 0u, {widths[-1]}u)" if self.opcode == "sext" else text


def _number(literal: str) -> float:
    return float(struct.unpack(">d", bytes.fromhex(literal[2:]))[0])


def bits_of(number: float) -> int:
    with np.errstate(over="ignore"):
        return int(np.float32(number).view(np.uint32))


def _bits(operand: str) -> str:
    """An operand of the IR as a u32."""
    if operand.startswith("%"):
        return operand[1:]
    if operand.startswith("0x"):
        return f"{bits_of(_number(operand)):#x}u"
    return {"true": "1u", "false": "0u"}.get(operand) or f"{int(operand) % 2**32}u"


def _careful(instructions: Sequence[_Instruction], result: str) -> Iterator[str]:
    for x in instructions:
        operands = [_bits(operand) for operand in x.operands]
        match x.opcode:
            case "alloca":
                yield f"var {_bits(x.result)}: u32;"
            case "store":
                yield f"{operands[1]} = {operands[0]};"
            case "load":
                yield f"let {_bits(x.result)} = {operands[0]};"
            case "if":
                yield f"if ({operands[0]} != 0u) {{"
            case "endif":
                yield "}"
            case "then" | "else" | "jump":
                pass
            case _:
                yield f"let {_bits(x.result)} = {x.on_bits(*operands)};"
    yield f"return {_bits(result)};"


@dataclass(frozen=True)
class _Value:
    """In the quick form: an f32 of magnitude up to `bound`, or without one a u32 up to `most`."""

    text: str
    bound: float | None = None
    is_sum: bool = False
    most: int = _ALL_ONES

    @property
    def bits(self) -> str:
        return self.text if self.bound is None else f"bitcast<u32>({self.text})"


class _Quick:
    """Bounds are known while translating, so that few values need a test at run time."""

    def __init__(self, operands: Sequence[Vec], dtypes: Sequence[DType]) -> None:
        self.lines = ["var ordinary = true;"]
        self._values: dict[str, _Value] = {}
        for x, dtype in zip(operands, dtypes, strict=True):
            value = _Value(_bits(x.name))
            if dtype == F16:  # Widened, it is never subnormal.
                self._require(f"({value.text} & INFINITY) != INFINITY")
                value = _Value(f"bitcast<f32>({value.text})", _PAST_FLOAT16)
            self._values[x.name] = self._float(value, _OPERAND) if dtype == F32 else value

    def translated(self, instructions: Sequence[_Instruction], result: str) -> list[str]:
        following = iter(instructions)
        for x in following:
            if x.opcode == "if":
                self._require(f"{self._value(x.operands[0]).text} == 0u")
                list(takewhile(lambda x: x.opcode != "endif", following))
            elif x.opcode == "store":
                self._values[x.operands[1]] = self._value(x.operands[0])
            elif x.opcode == "load":
                self._values[x.result] = self._value(x.operands[0])
            elif x.opcode != "alloca":
                value = self._computed(x)
                self.lines.append(f"let {_bits(x.result)} = {value.text};")
                self._values[x.result] = replace(value, text=_bits(x.result))
        returned = self._value(result).bits
        return [*self.lines, f"return vec2u({returned}, u32(ordinary));"]

    def _computed(self, x: _Instruction) -> _Value:
        operands = [self._value(name) for name in x.operands]
        if x.opcode not in _QUICK or operands[-1].bound is None:
            text = x.on_bits(*(operand.bits for operand in operands))
            if x.opcode in ("sitofp", "uitofp"):
                return _Value(f"bitcast<f32>({text})", 2.0**32)
            rule = _MOST.get(x.opcode)
            most = rule(*(y.most for y in operands)) if rule else _ALL_ONES
            value = _Value(text, most=min(most, _ALL_ONES))
            return self._float(value, _FACTOR) if x.types[-1] == "float" else value
        template, bound = _QUICK[x.opcode]
        if x.opcode == "fdiv":
            operands[1] = self._held(x.operands[1])
            self._require(f"abs({operands[1].text}) > {1 / _FACTOR}f")
        if x.opcode == "sqrt":
            self._require(f"{operands[0].text} >= {_SMALLEST_NORMAL}f")
        if (bound(*map(attrgetter("bound"), operands)) or 0) > _FINITE:
            operands = [self._held(name) for name in x.operands]
        # WGSL may reorder sums, and formulas round by adding a large number and taking it away.
        is_sum = x.opcode in ("fadd", "fsub")
        texts = (f"opaque({y.text})" if is_sum and y.is_sum else y.text for y in operands)
        largest = bound(*map(attrgetter("bound"), operands))
        return _Value(template.format(*texts), largest, is_sum=x.opcode == "fadd")

    def _value(self, operand: str) -> _Value:
        if operand in self._values:
            return self._values[operand]
        if not operand.startswith("0x"):
            return _Value(_bits(operand), most=int(_bits(operand)[:-1]))
        number = _number(operand)
        if number != 0 and not _SMALLEST_NORMAL <= abs(number) < _FACTOR:
            self._require("false")
            number = 1.0
        return _Value(f"({number}f)", max(abs(number), 1), most=bits_of(number))

    def _require(self, condition: str) -> None:
        self.lines.append(f"ordinary &= {condition};")

    def _float(self, bits: _Value, bound: float) -> _Value:
        if bits_of(1) <= bits.most < bits_of(bound):
            bound = float(np.uint32(bits.most).view(F32))
        else:
            self._require(f"is_ordinary({bits.text}, {bound}f)")
        return _Value(f"bitcast<f32>({bits.text})", bound)

    def _held(self, operand: str) -> _Value:
        value = self._value(operand)
        if value.bound is not None and value.bound > _FACTOR:
            self._require(f"abs({value.text}) < {_FACTOR}f")
            value = self._values[operand] = replace(value, bound=_FACTOR)
        return value


def translated(formula: Callable[..., Vec], dtypes: Sequence[DType], name: str) -> str:
    """WGSL for `fn name(vec4u, ...) -> vec4u`, from the bits of four lanes to their result's."""
    operands = [Vec(f"%x{at}", register_type(dtype), 1) for at, dtype in enumerate(dtypes)]
    with emitting(Module(WEBGPU), name, []):
        result = formula(*operands).name
        instructions = list(map(_Instruction.parsed, code().stack_slots + code().lines))

    def function(head: str, lines: Sequence[str]) -> str:
        return "\n    ".join([f"fn {head} {{", *lines]) + "\n}\n"

    def each(template: str) -> str:
        return ", ".join(template.format(_bits(x.name)) for x in operands)

    careful = list(_careful(instructions, result))
    quick = _Quick(operands, dtypes).translated(instructions, result)
    on_lanes = [
        *(f"let {lane} = {name}_quick({each('{}.' + lane)});" for lane in "rgba"),
        "var result = vec4u(r.x, g.x, b.x, a.x);",
        "if ((r.y & g.y & b.y & a.y) != 0u) { return result; }",
        "var left = (r.y | (g.y << 1u) | (b.y << 2u) | (a.y << 3u)) ^ 15u;",
        "while (left != 0u) {",
        "    let lane = firstTrailingBit(left);",
        f"    result[lane] = {name}_careful({each('{}[lane]')});",
        "    left &= left - 1u;",
        "}",
        "return result;",
    ]
    return (
        function(f"{name}_careful({each('{}: u32')}) -> u32", careful)
        + function(f"{name}_quick({each('{}: u32')}) -> vec2u", quick)
        + function(f"{name}({each('{}: vec4u')}) -> vec4u", on_lanes)
    )
