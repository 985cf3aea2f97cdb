"""A checkpoint's compiled decoder, from the cache if it is there."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from lanewise.api.backends import compile
from lanewise.api.originals import digest_of
from lanewise.base.disk_cache import DiskCache
from lanewise.base.progress import progress
from lanewise.base.settings import cache_limit, is_dumping
from lanewise.formats.language.checkpoint import Architecture, Checkpoint
from lanewise.graph import DType
from lanewise.runtime.executable import Executable
from lanewise.runtime.machine import Machine
from lanewise.runtime.plans import PlanCache

#: Planning holds about three copies of a program's weights, so a large model is cut into several.
_PROGRAM_BYTES = 256 << 20
#: Packed weights and their code take up to this much of what the file's do.
_GROWTH = 1.15


@dataclass(frozen=True)
class Programs:
    """As `formats/language/decoder.py` describes them."""

    ends: Executable
    layers: tuple[tuple[range, Executable], ...]
    architecture: Architecture
    width: int
    token_count: int
    cache_type: DType


def programs_of(model: Checkpoint, machine: Machine, *, cache: bool) -> Programs:
    def build(layers: range | None) -> Executable:
        from lanewise.formats.language import decoder  # A warm load needs no operators.

        graph = decoder.layers_graph(model, layers) if layers else decoder.ends_graph(model)
        return compile(graph, machine)

    plans = _plans(model) if cache and not is_dumping() else None
    parts, executables = [None, *_runs_of_layers(model)], []
    with progress("packing the weights", len(parts)) as advance:
        for part in parts:
            made = partial(build, part)
            executables.append(plans().get(repr(part), machine, made) if plans else made())
            advance()
    layers = tuple((part, x) for part, x in zip(parts, executables, strict=True) if part)
    sizes = model.width, model.token_count
    return Programs(executables[0], layers, model.architecture, *sizes, model.cache_type)


def _runs_of_layers(model: Checkpoint) -> list[range]:
    count = len(model.architecture.windows)
    size = sum(model.size_of(name) for name in model.tensors if name.startswith("blk."))
    step = max(_PROGRAM_BYTES * count // size, 1)
    return [range(first, min(first + step, count)) for first in range(0, count, step)]


def _plans(model: Checkpoint) -> Callable[[], PlanCache] | None:
    """None if the programs don't all fit: then each would only push out other models."""
    size = int(_GROWTH * sum(map(model.size_of, model.tensors)))
    if not DiskCache("models").has_room_for(size):
        if cache_limit():
            warnings.warn(
                "the model is too large for the cache, so each load packs it again: set "
                f"LANEWISE_CACHE_MB to {(size >> 30) * 1100 + 2048} or more",
                RuntimeWarning,
                stacklevel=1,
            )
        return None
    digests = list(map(digest_of, model.files))
    identity = digests, replace(model.architecture, context=0), model.weights
    return partial(PlanCache, identity, lambda: list(map(digest_of, model.files)) == digests)
