"""Losses, against ONNX Runtime."""

import numpy as np
import pytest

from tests.formats.onnx.models import Fed, check_with_peer, floats, one_node


@pytest.mark.parametrize("operator", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("weights", "ignored"), [(None, None), (None, 1), (floats(4) + 2, -100)])
def test_a_loss_of_scores_too_far_apart_for_a_plain_softmax(operator, reduction, weights, ignored):
    labels = Fed(np.int64([[0, 1], [3, ignored or 2], [1, 1]]))
    how = {"reduction": reduction, "ignore_index": ignored, "version": 13}
    data, feeds = one_node(operator, floats(3, 4, 2) * 200, labels, weights, **how)
    check_with_peer(data, feeds, target="reference")
