"""Targets: what a kernel may know about the CPU that it is compiled for."""

from dataclasses import dataclass, field, replace

#: Bytes. Where a line is longer, as on Apple's cores, some prefetches are merely repeated.
CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    """The defaults ask nothing of the CPU, and are right on any."""

    name: str
    triple: str
    #: LLVM's name for a baseline and its scheduling model, never that of one product.
    cpu: str
    features: tuple[str, ...]
    #: 32-bit lanes in a vector register.
    lanes: int
    registers: int
    #: The class in `lang.isa` that overrides the portable primitives.
    isa: type | None = None
    #: The core to schedule for, if not `cpu`.
    tune_cpu: str = ""
    #: Inline assembly's letter for a vector register, by which a value is hidden from LLVM.
    register_class: str = ""
    #: Whether inline assembly may hold instructions. llvmlite reads only its own CPU's.
    has_assembler: bool = True
    has_fma: bool = False
    #: Whether a multiply-add is one instruction, which the machine may round once or twice. Plans
    #: take no notice, so that they pack weights just as they do without it.
    has_relaxed_fma: bool = False
    converts_float16: bool = False
    #: Whether one instruction gives a maximum or minimum that is NaN if either operand is.
    has_nan_maximum: bool = False
    #: Whether a factor can be one lane of a register, which spares a broadcast.
    multiplies_by_lane: bool = False
    #: Whether LLVM widens the elements of a vector of four bytes to fill a register.
    widens_short_vectors: bool = False
    #: The sizes of element for which loading some lanes is about as cheap as loading all.
    masked_load_sizes: tuple[int, ...] = ()
    masks_stores: bool = False
    #: Whether an address takes a displacement only if adding it is known not to wrap around.
    has_unsigned_displacements: bool = False
    #: How many a register tile must leave for its broadcast inputs.
    input_registers: int = 1
    #: Whether all loads of a loop's body come before its arithmetic, so that each takes a register.
    hoists_loads: bool = False
    #: The features that kernels see, if they aren't the CPU's. Each instruction that is special to
    #: them runs as its portable equivalent, and LLVM splits vectors that are too wide.
    simulates: tuple[str, ...] = ()
    #: Bytes of data cache for one core. They guide the plan; a kernel's code never depends on them.
    l1_bytes: int = field(default=32 << 10, compare=False)
    l2_bytes: int = field(default=512 << 10, compare=False)

    def has(self, feature: str) -> bool:
        return feature in (self.simulates or self.features)

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    def simulated_on(self, host: "Target", name: str) -> "Target":
        """This target's plans and kernels, in code that `host` runs."""
        real = ("triple", "cpu", "features", "tune_cpu", "l1_bytes", "l2_bytes")
        kept = {x: getattr(host, x) for x in real}
        return replace(self, name=name, simulates=self.features, register_class="", **kept)
