"""Lowers a tree ensemble."""

import numpy as np

from lanewise.cpu.lowering import CPU, Plan
from lanewise.cpu.output import Output
from lanewise.cpu.trees.kernel import WALKS, PackedForest, tree_ensemble
from lanewise.cpu.trees.packing import packed_leaves, packed_nodes
from lanewise.graph import View
from lanewise.graph.backend import Tensors
from lanewise.ops.trees import Forest, TreeEnsemble

#: The bytes of a block's keys, which should leave room in the L1 cache for a tree.
_BLOCK_BYTES = 16 << 10
#: For one row in one tree, of the usual depth.
_CYCLES = 20


def _has_kernel(op: TreeEnsemble, inputs: Tensors, outputs: Tensors) -> bool:
    """An infinite weight would pass for the start of a minimum or maximum."""
    weights = inputs[-1].data
    return op.combine == "sum" or (weights is not None and not np.isinf(weights).any())


@CPU.lowers(TreeEnsemble, when=_has_kernel)
def lower_trees(
    op: TreeEnsemble, plan: Plan, x: View, *tables: View, out: tuple[Output[View], ...]
) -> None:
    forest = Forest(*(data for table in tables if (data := table.data) is not None))
    slots = packed_nodes(forest)
    firsts, weights = packed_leaves(forest, op.combine, plan.target.lanes)
    features = int(forest.features.max(initial=-1)) + 1
    width = max(int(firsts.max(initial=0)) + weights.shape[1], op.targets)
    block = max(_BLOCK_BYTES // (max(features, width) * slots.itemsize * WALKS), 4) * WALKS
    scores, reached = (result.array for result in out)
    launch = tree_ensemble(
        x=x.slice(1, 0, features),
        forest=PackedForest(
            len(forest.roots),
            View.of(slots),
            View.of(firsts) if firsts.any() else None,
            View.of(weights),
            op.combine,
        ),
        # A leaf reads the first key too, and ignores it.
        keys=View.fresh((block, max(features, 1)), slots.dtype, per_thread=True),
        totals=View.fresh((block, width), weights.dtype, per_thread=True),
        scores=scores,
        reached=reached,
    )
    rows = x.shape[0]
    cycles = rows * (len(forest.roots) * _CYCLES + features)
    plan.run(launch, items=(rows + WALKS - 1) // WALKS, cycles=cycles, grain=block // WALKS)
