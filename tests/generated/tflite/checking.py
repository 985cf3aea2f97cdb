"""Holds one generated .tflite file to LiteRT."""

import numpy as np

import lanewise as lw
from lanewise.compat.litert import Interpreter
from tests.generated.comparing import assert_agrees
from tests.generated.tflite.judging import Interpreted, LiteRT
from tests.generated.tflite.models import generate


def check(seed):
    with np.errstate(all="ignore"):
        model, is_old = generate(seed)
    try:
        _check(model, model.to_bytes(is_old), as_drop_in=seed % 4 == 0)
    except Exception as error:
        error.add_note(str(model))
        raise


def _check(model, data, as_drop_in):
    feeds = list(zip(*(x.runs for x in model.inputs), strict=True))
    litert = LiteRT(data)
    whole = [litert(feed) for feed in feeds]
    ours = Interpreted(Interpreter, data) if as_drop_in else _loaded(data)
    for run, feed in enumerate(feeds):
        # Between its operators LiteRT clamps infinity, which was undone as they ran one by one.
        values = (x.runs[run] for step in model.steps() for x in (*step.inputs, *step.outputs) if x)
        is_clamped = any(np.isinf(x).any() for x in values)
        for at, (y, got) in enumerate(zip(model.outputs, ours(feed), strict=True)):
            expected = y.runs[run] if is_clamped else whole[run][at]
            assert_agrees(got, expected, y.slacks[run], f"output {at} of run {run}")


def _loaded(data):
    model = lw.load(data, threads=1)

    def run(arrays):
        model.reset()
        named = {info.name: x for info, x in zip(model.inputs, arrays, strict=True)}
        return list(model.run(named).values())

    return run
