"""Lowers Fourier transforms, with the signals turned to lie side by side."""

from lanewise.cpu.elementwise.maps import copy
from lanewise.cpu.fourier.kernel import Tables, fourier, fourier_tables, is_smooth
from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.graph import View
from lanewise.graph.dims import ceil_div, product, typical
from lanewise.graph.tensor import F32, I64
from lanewise.ops.fourier import Fourier

#: So few signals would leave most lanes idle, and are transformed one by one.
_FEW_SIGNALS = 3
#: So are signals of which a vector would be far too large for the caches.
_LONG_SIGNAL = 1 << 14


@CPU.lowers(Fourier)
def lower_fourier(op: Fourier, plan: Plan, x: View, *, out: Output[View]) -> None:
    x, y = (view.move_axis(op.axis, 0).move_axis(-1, 1) for view in (x, out.array))
    signals, lanes = product(x.shape[2:]), plan.target.lanes
    # A power of two that is at least twice the length is less than this.
    longest = op.length if is_smooth(op.length) else 4 * op.length
    passes = typical(longest).bit_length()
    rows = (View.fresh((2, longest), F32) for _ in range(3))
    tables = Tables(op.length, View.fresh((), I64), *rows)
    launch = fourier_tables(tables=tables, buffers=View.fresh((2, 2, longest), F32))
    plan.run(launch, items=1, cycles=4 * longest)

    is_long = typical(op.length) > _LONG_SIGNAL
    for is_single in [True] if is_long else plan.by_size(signals, _FEW_SIGNALS):
        width = 1 if is_single else lanes
        source, result = (_side_by_side(view, width) for view in (x, y))
        copy(plan, x, source)
        launch = fourier(
            op=op,
            x=_flat(source),
            y=_flat(result),
            tables=tables,
            # A spare vector keeps the four rows from competing for the same lines of the cache.
            buffers=View.fresh((2, 2, longest * width + lanes), F32, per_thread=True),
            width=width,
        )
        items = ceil_div(signals, width)
        plan.run(launch, items=items, cycles=2 * items * longest * passes)
        copy(plan, result, y)


def _side_by_side(view: View, width: int) -> View:
    """`view`, if `width` of its signals are neighbours in memory, or else new memory."""
    flat = view.reshape((*view.shape[:2], product(view.shape[2:])))
    return (
        view if flat and (width == 1 or flat.has_dense_rows) else View.fresh(view.shape, view.dtype)
    )


def _flat(view: View) -> View | None:
    return view.reshape((*view.shape[:2], product(view.shape[2:])))
