"""Lowers the product of a matrix that is not packed with a vector."""

from lanewise.cpu.lowering import Plan
from lanewise.cpu.output import Output
from lanewise.cpu.product.gemv.kernel import STREAMS, gemv_by_columns, gemv_by_rows
from lanewise.graph import View
from lanewise.graph.dims import ceil_div, product, round_up, typical
from lanewise.lang.dots import FLOAT32, Dot

#: Elements of a matrix with dense rows in one item of work.
_ITEM = 1 << 14
#: Rows of a matrix with dense columns in one item: a shorter run would not stream.
_COLUMN_RUN = 512


def run_gemv(
    plan: Plan, a: View, x: View, bias: View | None, out: Output[View], dot: Dot = FLOAT32
) -> None:
    """`out[…, i] = Σ a[…, i, k] · x[…, k] + bias[…, i]`, where all broadcast to fit `out`.

    To `dot`, `x` is the weights.
    """
    *batch, rows = out.shape
    depth = a.shape[-1]
    is_by_columns = rows != 1 and a.strides[-2] == 1 and (depth == 1 or a.strides[-1] != 1)
    if is_by_columns:
        launch, block = gemv_by_columns, _COLUMN_RUN
    else:
        launch, block = gemv_by_rows, round_up(ceil_div(_ITEM, max(typical(depth), 1)), STREAMS)
        x = plan.dense(x, rows_only=True)
    a, x = a.broadcast_to((*batch, rows, depth)), x.broadcast_to((*batch, depth))
    bias = None if bias is None else bias.broadcast_to(out.shape)
    plan.run(
        launch(a=a, x=x, bias=bias, y=out, block=block, dot=dot),
        items=product(batch) * ceil_div(rows, block),
        cycles=a.size * 2 // plan.target.lanes,
    )
