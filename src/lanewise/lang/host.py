"""Which targets the CPU at hand can run."""

import ctypes
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from lanewise.base.errors import ArgumentError
from lanewise.base.system import read_setting, sysctl
from lanewise.lang.families import ARM, FAMILIES, target_for
from lanewise.lang.targets import Target

#: Runs every operator on its NumPy definition, and generates no code.
REFERENCE = Target("reference", triple="", cpu="", features=(), lanes=1, registers=0)
#: Any adapter of WebGPU. Only formulas are traced for it, one lane at a time, and without `fma`,
#: which WGSL may round twice.
WEBGPU = replace(REFERENCE, name="gpu", converts_float16=True, has_nan_maximum=True)
#: Before a target's name, this asks for that target's plans and kernels on the CPU at hand.
SIMULATED = "simulated-"

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_AT_HWCAP2, _HWCAP2_BF16 = 26, 1 << 14
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


def available_targets() -> tuple[str, ...]:
    """The names of the compiled targets that run here, fastest first."""
    # The triple is the process's, which may be 32-bit or translated whatever the CPU is.
    return tuple(
        name
        for name, family in FAMILIES.items()
        if process_triple().startswith(family.architectures) and _features() >= set(family.required)
    )


@cache
def find_target(name: str | None = None) -> Target:
    """The named target, by default the fastest."""
    if name == REFERENCE.name:
        return REFERENCE
    if name == WEBGPU.name:
        return WEBGPU
    available = (*available_targets(), REFERENCE.name)
    if name is None:
        return find_target(available[0])
    real = name.removeprefix(SIMULATED)
    base = real.split("-")[0]
    if real != name and base in FAMILIES and find_target().has_fma:
        return target_for(real, "").simulated_on(find_target(), name)
    if real != name or base not in available[:-1]:
        cause = "needs instructions that this CPU lacks" if base in FAMILIES else "is unknown"
        names = ", ".join([*available, WEBGPU.name])
        raise ArgumentError(f"target {name!r} {cause}: use one of {names}")
    return with_own_caches(target_for(name, process_triple(), _features()))


def with_own_caches(target: Target) -> Target:
    sizes = cache_sizes()
    return replace(
        target, l1_bytes=sizes.get(1, target.l1_bytes), l2_bytes=sizes.get(2, target.l2_bytes)
    )


@cache
def process_triple() -> str:
    import llvmlite.binding as llvm

    return str(llvm.get_process_triple())


@cache
def _features() -> frozenset[str]:
    if process_triple().startswith(ARM):
        # Only Linux is asked for bfloat16: Apple's cores have it, but no quicker than float32.
        has_bfloat16 = sys.platform == "linux" and _hardware_has(_AT_HWCAP2, _HWCAP2_BF16)
        found = {"neon": True, "dotprod": _has_dot_products(), "bf16": has_bfloat16}
        return frozenset(name for name, has in found.items() if has)
    import llvmlite.binding as llvm

    try:
        features = frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
    except RuntimeError:
        return frozenset()
    # Only AMD has SSE4a. Intel's cores multiply bfloat16 at half of their rate for int16.
    return features if "sse4a" in features else features - {"avx512bf16"}


def _has_dot_products() -> bool:
    """The system knows what all of an ARM CPU's cores have, where LLVM often reports nothing."""
    if sys.platform == "darwin":  # Every ARM Mac has them, but macOS 11 has no name for them.
        return sysctl("hw.optional.arm.FEAT_DotProd") != 0
    if sys.platform == "win32":
        is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        return bool(is_present(_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
    return _hardware_has(_AT_HWCAP, _HWCAP_ASIMDDP)


def _hardware_has(entry: int, bit: int) -> bool:
    ask = getattr(ctypes.CDLL(None), "getauxval", None)
    return bool(ask and ask(ctypes.c_ulong(entry)) & bit)


def cache_sizes(linux: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> dict[int, int]:
    """The bytes of a core's data caches by level, as far as the system tells."""
    sizes = {
        1: sysctl("hw.perflevel0.l1dcachesize") or sysctl("hw.l1dcachesize") or 0,
        # Apple's cores share theirs.
        2: (sysctl("hw.perflevel0.l2cachesize") or sysctl("hw.l2cachesize") or 0)
        // (sysctl("hw.perflevel0.cpusperl2") or 1),
    }
    for entry in linux.glob("index*"):
        level, kind, size = (read_setting(entry / x).strip() for x in ("level", "type", "size"))
        if level in ("1", "2") and kind != "Instruction" and size.removesuffix("K").isdecimal():
            sizes[int(level)] = int(size.removesuffix("K")) << 10
    return {level: size for level, size in sizes.items() if size}
