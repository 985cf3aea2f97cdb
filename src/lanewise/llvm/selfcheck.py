"""Holds a target's special instructions to their equivalents, before anything relies on them.

That catches a hypervisor or an emulator that announces a feature and gets it wrong, and a version
of LLVM that gives an intrinsic another meaning.
"""

import ctypes
import warnings
from functools import cache

import numpy as np

from lanewise.graph import NDArray
from lanewise.graph.tensor import BOOL, F32, I32, U16
from lanewise.lang import Array, Lanes, Size, Target, Vec, is_nan, target
from lanewise.lang.control import loop
from lanewise.lang.families import FAMILIES
from lanewise.lang.host import REFERENCE, available_targets, find_target
from lanewise.lang.isa import isa
from lanewise.lang.isa.instructions import Instruction
from lanewise.lang.shuffles import any_lane
from lanewise.llvm.code import Routine, load

#: All that these have runs on hardware in the test suite, so they start without the check.
_PROVEN = frozenset(FAMILIES["avx2"].required)
_MOST_OPERANDS, _SAMPLES = 5, 256
_FLOATS = (0, 1, -1, 0.5, 1.5, 2.5, -2.5, 3e9, -3e9, 1e-20, np.inf, -np.inf, np.nan)


@cache
def verified(wanted: Target) -> Target:
    """`wanted`, or with a warning the fastest target below it that computes rightly."""
    if wanted.simulates or set(wanted.features) <= _PROVEN:
        return wanted
    wrong = mismatches(wanted)
    if not wrong:
        return wanted
    used = verified(_without(wanted, wrong))
    warnings.warn(
        f"{', '.join(x.name for x in wrong)} gave wrong results on this CPU, so lanewise uses "
        f"target {used.name!r} in place of {wanted.name!r}",
        RuntimeWarning,
        stacklevel=1,
    )
    return used


def mismatches(on: Target) -> list[Instruction]:
    """The instructions that differ from their equivalents."""
    instructions = isa(on).instructions()
    (code,) = load([Routine(compare_instructions, ",".join(x.name for x in instructions))], on)
    arrays = (*_samples(), differs := np.zeros(len(instructions), BOOL))
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(code.address)(*(x.ctypes.data for x in arrays))
    return [x for x, is_wrong in zip(instructions, differs, strict=True) if is_wrong]


def _without(wanted: Target, wrong: list[Instruction]) -> Target:
    """Drops optional features if that is enough, and otherwise the whole family."""
    base = wanted.name.split("-")[0]
    needed = {feature for x in wrong for feature in x.features if wanted.has(feature)}
    if needed <= set(FAMILIES[base].optional):
        return find_target("-".join([wanted.name, *sorted(needed)]))
    names = (*available_targets(), REFERENCE.name)
    return find_target(names[names.index(base) + 1])


def _samples() -> tuple[NDArray, NDArray]:
    """Integers and floats for each operand. The first two have every pair of `_FLOATS`."""
    shape = (_MOST_OPERANDS, _SAMPLES)
    # A multiplicative hash, since importing NumPy's generators takes longer than the whole check.
    noise = np.arange(1, 1 + _MOST_OPERANDS * _SAMPLES, dtype=np.uint32) ** 2 * 0x9E37_79B1
    integers = noise.view(I32).reshape(shape)
    floats = (integers * 2.0**-25).astype(F32)
    floats[:2, : len(_FLOATS) ** 2] = [x.ravel() for x in np.meshgrid(_FLOATS, _FLOATS)]
    integers[:, ::2] >>= np.arange(_SAMPLES // 2, dtype=I32) % 32  # Small ones don't saturate.
    integers[:, :4] = np.array([0x8080_8080, 0x8000_8000, 0x7F7F_7F7F, 0xFFFF_FFFF]).astype(I32)
    return integers, floats


def compare_instructions(integers: Size, floats: Size, differs: Size) -> None:
    instructions, width = isa().instructions(), target().lanes
    verdicts = Array.at_address(differs, BOOL, (len(instructions),))
    for start in loop(0, _SAMPLES, width):
        for number, instruction in enumerate(instructions):
            operands = [
                Array.at_address(floats if dtype == F32 else integers, I32, (0, _SAMPLES))
                .load((at, Lanes.whole(start)))
                .bits_as(dtype)
                for at, dtype in enumerate(instruction.operands)
            ]
            # These are bfloat16, whose dot products agree only on numbers of moderate size.
            operands = [x & 0x81FF | 0x3E00 if x.dtype == U16 else x for x in operands]
            got, expected = instruction(*operands), instruction.equivalent(*operands)
            verdicts[number] |= any_lane(~_agree(got, expected, instruction.tolerance))


def _agree(got: Vec, expected: Vec, tolerance: float) -> Vec:
    is_equal = got.equals(expected)
    if got.dtype != F32:
        return is_equal
    is_near = abs(got - expected) < tolerance * abs(expected)
    return is_equal | is_near | is_nan(got) & is_nan(expected)
