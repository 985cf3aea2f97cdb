"""The platforms that a library can be built for, and the targets that it then holds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from lanewise.base.errors import ArgumentError
from lanewise.base.precision import Precision
from lanewise.lang import Target
from lanewise.lang.families import ARM, FAMILIES, WASM, X86_64, target_for
from lanewise.lang.host import process_triple, with_own_caches


@dataclass(frozen=True)
class Platform:
    name: str
    #: How LLVM's triples for its CPUs begin, and a word in those for its system.
    architectures: tuple[str, ...]
    system: str
    triple: str
    zig_target: str
    #: The shared library's file, with `{}` for the name.
    library: str
    #: The optional features of its CPUs, where the library does not ask for them at its start.
    features: tuple[str, ...] | None = None

    @property
    def has_this_cpu(self) -> bool:
        return process_triple().startswith(self.architectures)

    @property
    def is_here(self) -> bool:
        return self.has_this_cpu and self.system in process_triple()

    def families(self, wanted: Sequence[str] | None) -> list[str]:
        """The targets that are `wanted`, by default all of the platform's, fastest first."""
        own = [name for name, x in FAMILIES.items() if x.architectures == self.architectures]
        if wanted is None:
            return own
        if not isinstance(wanted, Collection):
            raise ArgumentError(f"the target is {wanted!r:.80}, but must be a name or several")
        for name in wanted:
            if not isinstance(name, str) or name.split("-")[0] not in own:
                raise ArgumentError(f"{self.name} has no target {name!r}: it has {', '.join(own)}")
        if not wanted:
            raise ArgumentError(f"the list of targets is empty: {self.name} has {', '.join(own)}")
        return sorted(set(wanted), key=lambda x: (own.index(x.split("-")[0]), x.count("-"), x))

    def generations(self, name: str, precision: Precision) -> list[Target]:
        """A target with all of its optional features, and then with one fewer at a time, as older
        CPUs have them. Each is named for what it lacks."""
        newest = target_for(name, self.triple, self.features)
        optional = [x for x in FAMILIES[name.split("-")[0]].optional if newest.has(x)]
        optional = [x for x in optional if precision != "float32" or not x.endswith("bf16")]
        counts = range(len(optional), -1, -1) if self.features is None else [len(optional)]
        names = ("-".join([name, *optional[count:]]) for count in counts)
        return [self._fitted(target_for(x, self.triple, optional)) for x in names]

    def _fitted(self, target: Target) -> Target:
        # With this machine's caches the plan, and so every bit of a result, is that of `load`.
        target = with_own_caches(target) if self.is_here else target
        return replace(target, has_assembler=self.has_this_cpu or self.architectures != X86_64)


#: zig's are the oldest systems that the libraries run on.
PLATFORMS = {
    x.name: x
    for x in (
        Platform("linux-x86_64", X86_64, "linux", "x86_64-unknown-linux-gnu",
                 "x86_64-linux-gnu.2.17", "lib{}.so"),
        Platform("linux-arm64", ARM, "linux", "aarch64-unknown-linux-gnu",
                 "aarch64-linux-gnu.2.17", "lib{}.so"),
        Platform("macos-arm64", ARM, "apple", "arm64-apple-macosx11.0.0",
                 "aarch64-macos.11.0", "lib{}.dylib", features=("dotprod",)),
        Platform("windows-x86_64", X86_64, "windows", "x86_64-w64-windows-gnu",
                 "x86_64-windows-gnu", "{}.dll"),
        Platform("wasm", WASM, "wasm", "wasm32-unknown-unknown",
                 "wasm32-freestanding", "{}.wasm", features=()),
    )
}  # fmt: skip


def find_platform(name: str | None) -> Platform:
    """By default this machine's."""
    for platform in PLATFORMS.values():
        if platform.is_here if name is None else platform.name == name:
            return platform
    cause = f"this machine, {process_triple()}, is" if name is None else f"{name!r} is"
    raise ArgumentError(f"{cause} no platform of export's: name one of {', '.join(PLATFORMS)}")
