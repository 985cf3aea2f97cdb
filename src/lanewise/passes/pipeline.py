"""The passes, in their order."""

import itertools
from collections.abc import Callable
from functools import partial

from lanewise.base.settings import dump
from lanewise.graph import Graph
from lanewise.graph.backend import Backend
from lanewise.graph.text import as_text
from lanewise.ops.attention import Attention
from lanewise.ops.casts import Dequantize
from lanewise.ops.low_bit import LowBitMatMul
from lanewise.passes.flushing import flush_tiny_weights
from lanewise.passes.folding import fold_constants
from lanewise.passes.fusion import fuse
from lanewise.passes.integers.movement import move_integers
from lanewise.passes.integers.products import find_integer_products
from lanewise.passes.integers.requantization import simplify_requantization
from lanewise.passes.integers.signs import prefer_unsigned
from lanewise.passes.integers.tables import tabulate_functions
from lanewise.passes.layout import settle_layout
from lanewise.passes.low_bit import keep_halves_narrow, keep_weights_packed
from lanewise.passes.means import average_integers, find_global_means
from lanewise.passes.padding import absorb_padding
from lanewise.passes.patterns.activations import find_gelu, find_hard_swish, find_mish
from lanewise.passes.patterns.attention import find_attention
from lanewise.passes.patterns.grouped_heads import find_grouped_heads
from lanewise.passes.patterns.norms import find_norms
from lanewise.passes.patterns.quantized_softmax import find_quantized_softmax
from lanewise.passes.pruning import prune_channels
from lanewise.passes.resampling import convolve_fewer_pixels
from lanewise.passes.rewriting import optimise_bodies
from lanewise.passes.scaling import absorb_scales
from lanewise.passes.slicing import slice_early

#: These look for what exporters write, so they come before anything that moves it.
_PATTERNS = (
    find_norms,
    find_gelu,
    find_attention,
    find_grouped_heads,
    find_quantized_softmax,
    find_hard_swish,
    find_mish,
)


def optimise(
    graph: Graph, backend: Backend, narrow: Callable[[Graph], Graph] | None = None
) -> Graph:
    """`narrow` gives the layers another arithmetic, once their weights and shapes are settled."""
    numbers, has_low_bit = itertools.count(1), backend.knows(LowBitMatMul)

    def after(graph: Graph, *passes: Callable[..., Graph], **options: Backend) -> Graph:
        for run in passes:
            graph = run(graph, **options)
            _dump(f"{next(numbers):02}_{run.__name__}", graph)
        return graph

    def finish(graph: Graph) -> Graph:
        graph = after(graph, prune_channels, convolve_fewer_pixels, slice_early)
        graph = narrow(graph) if narrow else graph
        graph = after(graph, keep_halves_narrow) if has_low_bit else graph
        return after(graph, fuse, backend=backend)

    graph = optimise_bodies(graph, partial(optimise, backend=backend, narrow=narrow))
    _dump("00_built", graph)
    patterns = (x for x in _PATTERNS if x is not find_attention or backend.knows(Attention))
    graph = after(graph, *patterns, settle_layout, find_global_means)
    graph = after(graph, compute_on_integers, backend=backend)
    graph = after(graph, keep_weights_packed) if has_low_bit else graph
    graph = after(graph, average_integers, fold_constants, absorb_scales, absorb_padding)
    return flush_tiny_weights(graph, backend, finish)


def _dump(name: str, graph: Graph) -> None:
    dump(f"graph_{name}.txt", lambda: as_text(graph))


def compute_on_integers(graph: Graph, backend: Backend) -> Graph:
    if not any(isinstance(node.op, Dequantize) for node in graph.nodes):
        return graph
    graph = find_integer_products(prefer_unsigned(move_integers(graph)), backend)
    return simplify_requantization(tabulate_functions(graph))
