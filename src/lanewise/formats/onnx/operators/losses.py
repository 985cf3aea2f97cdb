"""The losses of classifiers."""

from lanewise.formats.onnx.signatures import choice, translates
from lanewise.graph import Builder, Tensor, constant
from lanewise.ops.arithmetic import Where, divide, multiply, negative, not_equal
from lanewise.ops.indexing import Gather, GatherElements
from lanewise.ops.reduction import reduce
from lanewise.ops.shapes import broadcast_to, expand_dims, squeeze
from lanewise.ops.softmax import softmax


@translates("NegativeLogLikelihoodLoss")
def _log_likelihood(
    b: Builder,
    logs: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    *,
    ignore_index: int | None,
    reduction: str = "mean",
) -> Tensor:
    choice("reduction", reduction, dict.fromkeys(("none", "sum", "mean")))
    b.check.that(logs.rank > 1, f"the shape {logs.shape} is not (batch, classes, ...)")
    b.check.same_shape(labels.shape, (logs.shape[0], *logs.shape[2:]), "the labels' shapes")
    counts = constant(True) if ignore_index is None else b.apply(not_equal, labels, ignore_index)
    labels = b.apply(Where(), counts, labels, 0)
    weights = weights or broadcast_to(b, constant(1, logs.dtype), logs.shape[1:2])
    shares = b.apply(Where(), counts, b.apply(Gather(0, wraps=True), weights, labels), 0)
    picked = squeeze(
        b, b.apply(GatherElements(1, wraps=True), logs, expand_dims(b, labels, [1])), [1]
    )
    losses = b.apply(multiply, b.apply(Where(), counts, b.apply(negative, picked), 0), shares)
    if reduction == "none":
        return losses
    total, weight = (reduce(b, "sum", x, range(x.rank), keep=False) for x in (losses, shares))
    return total if reduction == "sum" else b.apply(divide, total, weight)


@translates("SoftmaxCrossEntropyLoss")
def _cross_entropy(
    b: Builder,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    *,
    ignore_index: int | None,
    reduction: str = "mean",
) -> list[Tensor]:
    logs = softmax(b, scores, 1, log=True)
    loss = _log_likelihood(b, logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [loss, logs]
