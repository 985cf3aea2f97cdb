"""The tree ensembles of `ai.onnx.ml`, in the layouts from before and since its opset 5."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.base import limits
from lanewise.base.errors import ArgumentError
from lanewise.formats.onnx.operators.ml_scores import (
    TRANSFORMS,
    Classes,
    best,
    of_two_classes,
    rows_of,
    transformed,
)
from lanewise.formats.onnx.signatures import AttributeGroup, Floats, Ints, Texts, choice, translates
from lanewise.graph import Builder, DType, NDArray, Tensor
from lanewise.graph.tensor import F32, F64, I64, U8
from lanewise.ops.arithmetic import Where, add, divide, greater
from lanewise.ops.casts import cast
from lanewise.ops.shapes import split
from lanewise.ops.trees import Forest, Outcome, TreeEnsemble

#: These two are in the order in which `TreeEnsemble` numbers them.
_TESTS = {
    "BRANCH_LEQ": Outcome.LESS | Outcome.EQUAL,
    "BRANCH_LT": Outcome.LESS,
    "BRANCH_GTE": Outcome.GREATER | Outcome.EQUAL,
    "BRANCH_GT": Outcome.GREATER,
    "BRANCH_EQ": Outcome.EQUAL,
    "BRANCH_NEQ": Outcome.LESS | Outcome.GREATER | Outcome.NAN,
}
_AGGREGATES = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
_MEMBER = len(_TESTS)


def _columns(what: str, *columns: Sequence[Any] | NDArray) -> list[NDArray]:
    """Lists that describe one thing with each of their indices."""
    arrays = [np.asarray(x, None if len(x) else I64) for x in map(np.ravel, columns)]
    if len({len(x) for x in arrays}) > 1:
        lengths = ", ".join(str(len(x)) for x in arrays)
        raise ArgumentError(f"the attributes of the {what} differ in length: {lengths}")
    return arrays


def _either(listed: Floats, tensor: NDArray | None) -> NDArray:
    return np.ravel(listed if tensor is None else tensor)


def _tests(modes: NDArray, meanings: dict[Any, int], takes_nan: NDArray) -> NDArray:
    known, which = np.unique(modes, return_inverse=True)
    tests = np.array([choice("nodes_modes", mode, meanings) for mode in known.tolist()], U8)
    return np.asarray(tests[which] | np.where(takes_nan, Outcome.NAN, 0), U8)


def _precision(x: Tensor) -> DType:
    return F64 if x.dtype == F64 else F32


def _scores(b: Builder, x: Tensor, forest: Forest, targets: int, how: str) -> tuple[Tensor, Tensor]:
    op = TreeEnsemble(targets, choice("aggregate_function", how, _AGGREGATES))
    scores, reached = b.apply_all(op, rows_of(b, x, _precision(x)), *forest)
    return b.apply(divide, scores, len(forest.roots)) if how == "AVERAGE" else scores, reached


@dataclass(frozen=True)
class Nodes(AttributeGroup):
    """The older layout, in which a node or a leaf is known by its tree and a number within that."""

    nodes_treeids: Ints
    nodes_nodeids: Ints
    nodes_featureids: Ints
    nodes_modes: Texts
    nodes_truenodeids: Ints
    nodes_falsenodeids: Ints
    nodes_values: Floats = ()
    nodes_values_as_tensor: NDArray | None = None
    nodes_missing_value_tracks_true: Ints = ()
    #: These two are hints for speed.
    nodes_hitrates: Floats = ()
    nodes_hitrates_as_tensor: NDArray | None = None

    def forest(self, dtype: DType, *weighted: Sequence[Any] | NDArray) -> Forest:
        """`weighted` are the tree, the leaf, the target and the value of each weight."""
        trees, numbers, features, modes, thresholds, takes_nan, *children = _columns(
            "nodes",
            self.nodes_treeids,
            self.nodes_nodeids,
            self.nodes_featureids,
            self.nodes_modes,
            _either(self.nodes_values, self.nodes_values_as_tensor),
            self.nodes_missing_value_tracks_true or [0] * len(self.nodes_treeids),
            self.nodes_falsenodeids,
            self.nodes_truenodeids,
        )
        is_leaf = np.isin(modes, ["LEAF"])
        inner = ~is_leaf
        places = np.where(is_leaf, ~(is_leaf.cumsum() - 1), inner.cumsum() - 1)
        named = dict(
            zip(zip(trees.tolist(), numbers.tolist(), strict=True), places.tolist(), strict=True)
        )
        if len(named) < len(places):
            raise ArgumentError("two nodes of a tree have one number")

        def find(*names: NDArray) -> NDArray:
            try:
                return np.array(
                    [named[x] for x in zip(*(y.tolist() for y in names), strict=True)], I64
                )
            except KeyError as error:
                raise ArgumentError("tree {} has no node {}".format(*error.args[0])) from None

        *owners, targets, weights = _columns("weights", *weighted)
        return Forest(
            places[np.sort(np.unique(trees, return_index=True)[1])],
            features[inner],
            thresholds[inner].astype(dtype),
            _tests(modes[inner], {**_TESTS}, takes_nan[inner]),
            np.stack([find(trees[inner], x[inner]) for x in children], 1),
            *_by_leaf(int(is_leaf.sum()), ~find(*owners), targets, weights.astype(dtype)),
        )


def _by_leaf(count: int, leaves: NDArray, targets: NDArray, weights: NDArray) -> list[NDArray]:
    """A row of targets and one of weights for each leaf. Old converters also weigh inner nodes."""
    if targets.min(initial=0) < 0:
        raise ArgumentError("a leaf has a negative target")
    order = np.argsort(leaves, stable=True)[np.count_nonzero(leaves < 0) :]
    rows = leaves[order]
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = (count, int(columns.max(initial=0)) + 1)
    limits.require("unpacked_bytes", 16 * shape[0] * shape[1], "the leaves unpack to {} bytes")
    tables = [np.full(shape, -1, I64), np.zeros(shape, weights.dtype)]
    for table, values in zip(tables, (targets, weights), strict=True):
        table[rows, columns] = values[order]
    return tables


@translates("ai.onnx.ml.TreeEnsembleRegressor")
def _regressor(
    b: Builder,
    x: Tensor,
    *,
    nodes: Nodes,
    target_treeids: Ints,
    target_nodeids: Ints,
    target_ids: Ints,
    target_weights: Floats = (),
    target_weights_as_tensor: NDArray | None,
    base_values: Floats = (),
    base_values_as_tensor: NDArray | None,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
) -> Tensor:
    weights = _either(target_weights, target_weights_as_tensor)
    forest = nodes.forest(_precision(x), target_treeids, target_nodeids, target_ids, weights)
    scores, _ = _scores(b, x, forest, n_targets, aggregate_function)
    scores = _raised(b, scores, _either(base_values, base_values_as_tensor))
    return transformed(b, cast(b, scores, F32), post_transform)


def _raised(b: Builder, scores: Tensor, base: NDArray) -> Tensor:
    if not len(base):
        return scores
    b.check.at_least(scores.shape[1], len(base), "to have its base values, the number of scores")
    return b.apply(
        add, scores, np.pad(base, (0, int(scores.shape[1]) - len(base))).astype(scores.dtype)
    )


@translates("ai.onnx.ml.TreeEnsembleClassifier")
def _classifier(
    b: Builder,
    x: Tensor,
    *,
    nodes: Nodes,
    classes: Classes,
    class_treeids: Ints,
    class_nodeids: Ints,
    class_ids: Ints,
    class_weights: Floats = (),
    class_weights_as_tensor: NDArray | None,
    base_values: Floats = (),
    base_values_as_tensor: NDArray | None,
    post_transform: str = "NONE",
) -> list[Tensor]:
    weights = _either(class_weights, class_weights_as_tensor)
    base = _either(base_values, base_values_as_tensor)
    forest = nodes.forest(_precision(x), class_treeids, class_nodeids, class_ids, weights)
    scores, reached = _scores(b, x, forest, len(classes), "SUM")
    scores, weighted = _raised(b, scores, base), set(class_ids)
    signed = bool((weights < 0).any())
    if len(classes) != 2 or (len(weighted) == 2 and not signed):
        chosen = best(b, scores if len(base) else b.apply(Where(), reached, scores, -np.inf))
        return classes.results(b, chosen, transformed(b, cast(b, scores, F32), post_transform))
    # Converters give two classes one score, that of the second, and file it under the first.
    score = split(b, scores, [1, 1], 1)[1 in weighted]
    chosen = b.apply(greater, score, 0 if signed else 0.5)
    if 1 in weighted or len(base) == 2:
        return classes.results(b, chosen, transformed(b, cast(b, scores, F32), post_transform))
    return classes.results(
        b, chosen, of_two_classes(b, cast(b, score, F32), post_transform, signed=signed)
    )


@translates("ai.onnx.ml.TreeEnsemble")
def _ensemble(
    b: Builder,
    x: Tensor,
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_splits: NDArray,
    nodes_modes: NDArray,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: NDArray | None,
    membership_values: NDArray | None,
    leaf_targetids: Ints,
    leaf_weights: NDArray,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Tensor:
    features, thresholds, modes, takes_nan, *branches = _columns(
        "nodes",
        nodes_featureids,
        nodes_splits,
        nodes_modes,
        nodes_missing_value_tracks_true or [0] * len(nodes_featureids),
        nodes_falsenodeids,
        nodes_truenodeids,
        nodes_falseleafs,
        nodes_trueleafs,
    )
    numbers, is_leaf = np.stack(branches[:2], 1), np.stack(branches[2:], 1)
    b.check.that(min(*tree_roots, numbers.min(initial=0), 0) == 0, "a node has a negative index")
    targets, weights = _columns("leaves", leaf_targetids, leaf_weights)
    forest = Forest(
        np.array(tree_roots, I64),
        features,
        thresholds.astype(_precision(x)),
        _tests(modes, dict(enumerate([*_TESTS.values(), Outcome.EQUAL])), takes_nan),
        np.where(is_leaf, ~numbers, numbers),
        *_by_leaf(len(targets), np.arange(len(targets)), targets, weights.astype(_precision(x))),
    )
    forest = _with_sets(forest, np.flatnonzero(modes == _MEMBER), _either((), membership_values))
    how = choice("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    transform = choice("post_transform", post_transform, dict(enumerate(TRANSFORMS)))
    return cast(b, transformed(b, _scores(b, x, forest, n_targets, how)[0], transform), x.dtype)


def _with_sets(forest: Forest, nodes: NDArray, members: NDArray) -> Forest:
    """Each of `nodes` goes on to a chain of tests for equality, one for each member of its set.

    A NaN ends each set. It equals nothing, so it stands for the node's own test as well.
    """
    if not len(nodes):
        return forest
    members = members if len(members) and np.isnan(members[-1]) else np.append(members, np.nan)
    is_end = np.isnan(members)
    ends = np.flatnonzero(is_end)
    if len(ends) != len(nodes):
        raise ArgumentError(f"{len(nodes)} nodes test for a set, but there are {len(ends)} sets")
    owners, first = nodes[is_end.cumsum() - is_end], len(forest.features)
    features, thresholds, tests, children = (np.concatenate([x, x[owners]]) for x in forest[1:5])
    thresholds[nodes], thresholds[first:] = np.nan, members
    children[nodes, 0] = first + np.append(0, ends[:-1] + 1)
    links = first + np.flatnonzero(~is_end)
    children[links, 0] = links + 1
    return forest._replace(features=features, thresholds=thresholds, tests=tests, children=children)
