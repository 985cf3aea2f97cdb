"""Lays out constant weights for the 8-bit depthwise kernels."""

from collections.abc import Sequence

import numpy as np

from lanewise.cpu.depthwise.paired_kernel import Taps
from lanewise.cpu.product.int8.packing import fitting_part
from lanewise.graph import NDArray
from lanewise.graph.dims import round_up
from lanewise.graph.tensor import I16, I32
from lanewise.lang.dots import Dot, paired_order


def depthwise_weights(
    filters: NDArray, dot: Dot, rows: int, row_step: int, size: int
) -> NDArray | None:
    """(channel, height, width) as `convolve_channels` reads them, in blocks of `size` channels.

    Each further output row's weights lie `row_step` lower. None if `dot` can't take them.
    """
    channels, height, width = filters.shape
    table = np.zeros((rows, round_up(channels, size), round_up(height, dot.depth), width), I16)
    for row in range(rows):
        table[row, :channels, row * row_step :][:, :height] = filters
    by_block = table.reshape(rows, -1, size, table.shape[2] // dot.depth, dot.depth, width)
    ordered = np.ascontiguousarray(by_block.transpose(1, 3, 5, 0, 2, 4))
    if not np.array_equal(fitting_part(ordered, dot), ordered):
        return None
    return ordered.astype(dot.weights).view(I32)[..., 0]


def in_paired_order(filters: NDArray, vectors: int, lanes: int) -> NDArray:
    """Filled up to whole blocks of channels, each in the order that `paired_int16` gives."""
    size = vectors * lanes
    full = np.pad(filters, [(0, -len(filters) % size), (0, 0), (0, 0)])
    return full[np.add.outer(np.arange(0, len(full), size), paired_order(vectors, lanes)).ravel()]


def paired_weights(filters: NDArray, pairs: Sequence[Taps], size: int) -> NDArray:
    """(channel, height, width) as `convolve_pairs` reads them, in blocks of `size` channels."""
    table = np.zeros((len(filters) // size, len(pairs), size, 2), I16)
    for number, taps in enumerate(pairs):
        for half, tap in enumerate(taps):
            if tap:
                table[:, number, :, half] = filters[:, *tap].reshape(-1, size)
    return table.view(I32)[..., 0]
