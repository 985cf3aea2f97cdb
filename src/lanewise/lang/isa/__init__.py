"""Instruction sets: portable defaults, and what x86 and NEON do their own way.

Another one is a subclass of `Portable` and an entry in `lang/families.py`.
"""

from lanewise.lang.emitter import target
from lanewise.lang.isa.portable import Portable
from lanewise.lang.targets import Target


def isa(on: Target | None = None) -> Portable:
    """The primitives of a target, by default of the one that is being traced for."""
    on = on or target()
    overrides: type[Portable] = on.isa or Portable
    return overrides(on)
