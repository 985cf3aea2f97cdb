"""Computes ahead of time whatever depends on constants alone."""

from collections.abc import Sequence

from lanewise.graph import Node, Tensor
from lanewise.graph.builder import fold
from lanewise.ops.casts import Dequantize
from lanewise.passes.rewriting import Rewriter, rewriting


@rewriting
def fold_constants(b: Rewriter, node: Node) -> Sequence[Tensor] | None:
    """The builder has folded all else. This takes the weights that no integer kernel wanted, and
    what follows from them."""
    return fold(node) if node.op.folds_when_built or isinstance(node.op, Dequantize) else None
