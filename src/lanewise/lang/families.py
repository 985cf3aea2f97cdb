"""The target table: the families of CPU that code is generated for, and their variants' names."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from lanewise.base.errors import ArgumentError
from lanewise.lang.isa.neon import Neon
from lanewise.lang.isa.wasm import Wasm
from lanewise.lang.isa.x86 import X86, Avx512
from lanewise.lang.targets import Target


@dataclass(frozen=True)
class Family:
    #: How the triples of its systems begin.
    architectures: tuple[str, ...]
    #: With only the features that all its members have.
    baseline: Target
    optional: tuple[str, ...] = ()

    @property
    def required(self) -> tuple[str, ...]:
        return self.baseline.features


X86_64, ARM, WASM = ("x86_64",), ("aarch64", "arm64"), ("wasm32",)
_SSE4 = Target(
    "sse4", "", "x86-64-v2", ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"),
    lanes=4, registers=16, isa=X86, register_class="v",
)  # fmt: skip
_AVX2 = replace(
    _SSE4, name="avx2", cpu="x86-64-v3", lanes=8, has_fma=True, converts_float16=True,
    features=(*_SSE4.features, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"),
    masked_load_sizes=(4, 8),  # It has masked stores too, but AMD's cores run them as microcode.
)  # fmt: skip
_AVX512 = replace(
    _AVX2, name="avx512", cpu="x86-64-v4", lanes=16, registers=32, isa=Avx512,
    features=(*_AVX2.features, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    masked_load_sizes=(1, 2, 4, 8), masks_stores=True,
)  # fmt: skip
_NEON = Target(
    "neon", "", "generic", ("neon",), lanes=4, registers=32, isa=Neon, register_class="w",
    has_fma=True, converts_float16=True, has_nan_maximum=True, multiplies_by_lane=True,
    widens_short_vectors=True,
    tune_cpu="neoverse-n1",  # The generic core runs in order, and code scheduled for it spills.
    input_registers=4,  # Small cores run in order, so an input is loaded well ahead of its use.
)  # fmt: skip
_SIMD128 = Target(
    "simd128", "", "mvp", ("simd128", "bulk-memory", "nontrapping-fptoint", "sign-ext"),
    lanes=4, isa=Wasm, has_unsigned_displacements=True, hoists_loads=True,
    registers=15,  # What an engine has to give on x86.
)  # fmt: skip
_RELAXED_SIMD = replace(
    _SIMD128, name="relaxed_simd", features=(*_SIMD128.features, "relaxed-simd"),
    has_relaxed_fma=True,
)  # fmt: skip

#: Fastest first.
FAMILIES = {
    "avx512": Family(X86_64, _AVX512, ("avx512vnni", "avx512vbmi", "avx512bf16")),
    "avx2": Family(X86_64, _AVX2, ("avxvnni",)),
    "sse4": Family(X86_64, _SSE4),
    "neon": Family(ARM, _NEON, ("dotprod", "bf16")),
    "relaxed_simd": Family(WASM, _RELAXED_SIMD),
    "simd128": Family(WASM, _SIMD128),
}


def common_name(name: str) -> str:
    """The name of the target that every member of this one's family has."""
    base = name.split("-")[0]
    return "-".join([base, *FAMILIES[base].optional]) if base in FAMILIES else name


def target_for(name: str, triple: str, present: Collection[str] | None = None) -> Target:
    """A family on any system, with those of its optional features that are `present`, by default
    all. `avx2-avxvnni` is `avx2` without that feature."""
    base, *without = name.split("-")
    family = FAMILIES[base]
    if unknown := set(without) - set(family.optional):
        raise ArgumentError(
            f"target {base} has no optional feature {min(unknown)!r}: "
            f"it has {', '.join(family.optional) or 'none'}"
        )
    extras = (x for x in family.optional if (present is None or x in present) and x not in without)
    return replace(family.baseline, name=name, triple=triple, features=(*family.required, *extras))
