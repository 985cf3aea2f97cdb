"""The zoo's float models, on real input, against LiteRT."""

from itertools import cycle

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench.agreement import oracle
from lanewise.bench.zoo import models
from tests.support import TARGETS

#: Compiling takes most of the time, so the lesser targets take turns.
CASES = [(file, TARGETS[0]) for file in models("float")]
CASES += zip(models("float"), cycle(TARGETS[1:]), strict=False)


@pytest.mark.parametrize(("file", "target"), CASES)
def test_right_all_compiled_and_the_same_on_any_threads(zoo, file, target):
    path, inputs = zoo(file), zoo.inputs(file)
    # All three stay loaded, so that they share their kernels.
    loaded = [lw.load(path, target=target, threads=threads) for threads in (1, 2, 4)]
    assert {step.runs_on for step in loaded[0].steps()} == {"kernel"}
    alone, *threaded = (list(model.run(inputs).values()) for model in loaded)
    assert oracle(path, inputs).objection(alone) is None
    for outputs in threaded:
        for ours, expected in zip(outputs, alone, strict=True):
            np.testing.assert_array_equal(ours.view(np.uint32), expected.view(np.uint32))
