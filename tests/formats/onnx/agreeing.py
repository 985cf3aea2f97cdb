"""Holds a model to ONNX Runtime running each node as the file has it."""

import numpy as np

import lanewise as lw
from tests.formats.onnx.models import unoptimised_session


def agrees(data, *feeds, **settings):
    """One model takes the sets of inputs in turn, so what it keeps between runs is tested too."""
    model = lw.load(data, **{"fallback": False, "threads": 1, **settings})
    session = unoptimised_session(data)
    for inputs in feeds:
        for ours, theirs in zip(model.run(inputs).values(), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
    return model
