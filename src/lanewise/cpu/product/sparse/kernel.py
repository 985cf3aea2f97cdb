"""A matrix product that skips the zeros of its weights.

The lanes run along pixels, so that one weight serves whole vectors wherever it stands. A strip of
pixels is transposed on its way in, and back on its way out.
"""

from dataclasses import dataclass
from typing import Generic

from lanewise.cpu.accumulators import Accumulators
from lanewise.cpu.output import Memory, Output
from lanewise.graph.dims import ceil_div
from lanewise.lang import Array, Lanes, Size, Work, kernel, splat
from lanewise.lang.control import loop, when
from lanewise.lang.gathers import transposed
from lanewise.lang.index import as_index, least, same
from lanewise.lang.lanes import unrolled_vectors, vectors
from lanewise.lang.launch import unravel


@dataclass(frozen=True)
class SparseWeights(Generic[Memory]):
    """The weights other than 0, in a run for each slice of the depth and each output channel."""

    #: (slice, slot): the channel of each run.
    channels: Memory
    #: (slice, slot + 1): the step at which each run starts.
    starts: Memory
    #: (step, copy): the weights, and where their inputs start in the transposed slice.
    values: Memory
    places: Memory


@kernel
def sparse_product(
    work: Work,
    x: Array,
    weights: SparseWeights[Array],
    bias: Array | None,
    y: Output[Array],
    inputs: Array,
    sums: Array,
    part_size: int,
) -> None:
    """x is (…, pixels, depth) and y (…, pixels, channels). An item is a part of the channels of a
    strip. `inputs` and `sums` are the thread's own (slice + 1, strip) and (channels, strip)."""
    *rows, width, channels = y.shape
    slice_size, strip_size = inputs.shape[0] - 1, inputs.shape[1]
    for lanes in inputs.vectors():
        inputs[slice_size, lanes] = 0
    for strip, parts in work.runs(ceil_div(channels, part_size)):
        *row, number = unravel(strip, (*rows, ceil_div(width, strip_size)))
        first, stop = parts.start * part_size, least(parts.stop * part_size, channels)

        def pixels(lanes: Lanes, start: Size = number * strip_size) -> list[Size]:
            """Lanes past the end of the row repeat its last pixel."""
            each = (start + lanes.start + lane for lane in range(lanes.width))
            return [at if width % strip_size == 0 else least(at, width - 1) for at in each]

        for at in loop(weights.channels.shape[0]):
            top = at * slice_size
            for across in inputs.vectors():
                sources = [x.at(*row, pixel) for pixel in pixels(across)]
                for down in vectors(top, least(top + slice_size, x.shape[-1])):
                    for i, column in enumerate(transposed([each[down] for each in sources])):
                        inputs[down.start - top + i, across] = column
            with when(same(at, 0)):
                for slot in loop(first, stop):
                    _add_run(weights, 0, slot, inputs, sums)
            if weights.channels.shape[0] != 1:
                with when(at > 0):
                    for slot in loop(first, stop):
                        _add_run(weights, at, slot, inputs, sums)

        for across in sums.vectors():
            results = [y.at(*row, pixel) for pixel in pixels(across)]
            for down in vectors(first, stop):
                square = [sums[down.start + i, across] for i in range(down.width)]
                for result, value in zip(results, transposed(square), strict=True):
                    result[down] = value + bias[down] if bias else value


def _add_run(
    weights: SparseWeights[Array], at: Size, slot: Size, inputs: Array, sums: Array
) -> None:
    """A short strip has too few sums to hide their latency, so it keeps several copies of each."""
    size, copies = inputs.shape[1], weights.values.shape[1]
    assert isinstance(size, int) and isinstance(copies, int)
    strip, channel = unrolled_vectors(0, size), sums.at(as_index(weights.channels[at, slot]))
    starts = [splat(0) if at == 0 else channel[lanes] for lanes in strip]
    totals = Accumulators([starts], copies=copies)
    for step in loop(*(as_index(weights.starts[at, slot + end]) for end in (0, 1))):
        for turn in range(copies):
            weight, place = weights.values[step, turn], as_index(weights.places[step, turn])
            totals.add_row(0, weight, [inputs.flat(size)[lanes + place] for lanes in strip], turn)
    for lanes, value in zip(strip, totals.values()[0], strict=True):
        channel[lanes] = value
