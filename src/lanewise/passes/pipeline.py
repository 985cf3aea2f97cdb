"""The passes, in their order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from lanewise.base.settings import dump
from lanewise.graph import Graph
from lanewise.graph.text import as_text
from lanewise.passes.attention import find_attention
from lanewise.passes.bodies import optimise_bodies
from lanewise.passes.flushing import flush_tiny_weights
from lanewise.passes.folding import fold_constants
from lanewise.passes.fusion import fuse
from lanewise.passes.gelu import find_gelu
from lanewise.passes.hard_swish import find_hard_swish
from lanewise.passes.integers.pipeline import compute_on_integers
from lanewise.passes.layout import settle_layout
from lanewise.passes.means import average_integers, find_global_means
from lanewise.passes.mish import find_mish
from lanewise.passes.norms import find_norms
from lanewise.passes.padding import absorb_padding
from lanewise.passes.pruning import prune_channels
from lanewise.passes.quantized_softmax import find_quantized_softmax
from lanewise.passes.resampling import convolve_fewer_pixels
from lanewise.passes.scaling import fold_scales
from lanewise.passes.slicing import slice_early

Pass: TypeAlias = Callable[[Graph], Graph]

_EARLY: tuple[Pass, ...] = (
    # These look for what exporters write, so they come before anything that moves it.
    find_norms,
    find_gelu,
    find_attention,
    find_quantized_softmax,
    find_hard_swish,
    find_mish,
    settle_layout,
    find_global_means,
    compute_on_integers,
    average_integers,
    fold_constants,
    fold_scales,
    absorb_padding,
)
_LATE: tuple[Pass, ...] = (prune_channels, convolve_fewer_pixels, slice_early, fuse)


def optimise(graph: Graph) -> Graph:
    graph = optimise_bodies(graph, optimise)
    _dump("00_built", graph)
    finish = partial(_run, _LATE, 1 + len(_EARLY))
    return flush_tiny_weights(_run(_EARLY, 1, graph), finish)


def _run(passes: Sequence[Pass], first_number: int, graph: Graph) -> Graph:
    for number, run in enumerate(passes, first_number):
        graph = run(graph)
        _dump(f"{number:02}_{run.__name__}", graph)
    return graph


def _dump(name: str, graph: Graph) -> None:
    dump(f"graph_{name}.txt", lambda: as_text(graph))
