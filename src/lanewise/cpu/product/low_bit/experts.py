"""A mixture of experts' product: each panel is read once, for all the rows that pick its expert."""

from lanewise.cpu.blocks import blocks_of
from lanewise.cpu.indexing.kernel import checked
from lanewise.cpu.output import Output
from lanewise.cpu.product.low_bit.float_kernel import Weights, float_tile
from lanewise.cpu.product.low_bit.integer_kernel import integer_tile
from lanewise.cpu.product.low_bit.panels import Panels
from lanewise.cpu.product.low_bit.rounding import Rounded
from lanewise.graph.dims import ceil_div
from lanewise.lang import Array, IndexVar, Size, Work, as_scalar, kernel
from lanewise.lang.control import loop, spans, when
from lanewise.lang.dots import Dot
from lanewise.lang.index import as_index, same


@kernel
def low_bit_experts(
    work: Work,
    x: Array | Rounded[Array],
    picks: Array,
    weights: Weights,
    experts: int,
    rows: Array,
    y: Output[Array],
    dot: Dot,
    tile_rows: int,
) -> None:
    """An item is one panel of all experts, so that any experts share out evenly among threads.
    `rows` is room for the position of each pick."""
    columns = y.shape[-1]
    panels = ceil_div(columns, weights.width)
    for expert in loop(experts):
        count = _find(picks, expert, experts, rows)
        with when(count > 0):
            for panel, _, block in blocks_of(columns, weights.width, work):
                for span in spans(0, count, tile_rows):
                    places = [(as_index(rows[at, 0]), as_index(rows[at, 1])) for at in span]
                    own = expert * panels + panel
                    if isinstance(x, Rounded):
                        assert isinstance(weights, Panels)
                        inputs = [x.at(*at) for at in places]
                        sums = integer_tile(inputs, weights, own, len(block), dot)
                    else:
                        sums = float_tile([x.at(*at) for at in places], weights, own, len(block))
                    for at, values in zip(places, sums.values(), strict=True):
                        for lanes, value in zip(block, values, strict=True):
                            y[*at, lanes] = value


def _find(picks: Array, expert: Size, experts: int, rows: Array) -> Size:
    """Lists the positions of an expert's picks in `rows`, and gives their number."""
    count = IndexVar(0)
    for token in loop(picks.shape[0]):
        for rank in loop(picks.shape[1]):
            with when(same(checked(picks[token, rank], experts, "fail"), expert)):
                rows[count.value, 0], rows[count.value, 1] = as_scalar(token), as_scalar(rank)
                count.value += 1
    return count.value
