"""Holds a seed's .onnx file to ONNX Runtime, with its optimiser off."""

from itertools import islice
from typing import NamedTuple

import numpy as np
import onnx

import lanewise as lw
from tests.formats.onnx.models import unoptimised_session
from tests.generated.comparing import RuntimeRefusesError, assert_agrees, spread
from tests.generated.onnx import branching, formulas, images, operators, sequences, shaping
from tests.generated.onnx.avoided import CRASHING_IF_EMPTY
from tests.generated.onnx.disturbing import disturbed
from tests.generated.onnx.drafting import F16, F32, Draft, UnsuitableError
from tests.generated.onnx.values import FINITE, NOT_FINITE
from tests.support import TARGETS

#: Seeds take these in turn.
FAMILIES = (
    *(operators, images, operators, shaping, formulas),
    *(sequences, operators, branching, operators, images),
)
_OPSETS = (*range(7, 27), *[11, 13, 14, 17, 18, 20, 23, 24] * 2)
_PALETTES = ("plain", "plain", *FINITE, *NOT_FINITE)
_MOST_DRAFTS = 50
#: A result is wrong if it is still too far off after this many runs of the disturbed twin.
_MOST_NEIGHBOURS = 48


class Case(NamedTuple):
    draft: Draft
    model: onnx.ModelProto
    #: The inputs that the runtime takes, each with its results.
    runs: list


def check(seed):
    case = case_of(seed)
    draft = case.draft
    settings = {"target": draft.pick(*TARGETS, *[None] * 8), "threads": draft.pick(1, 1, 2)}
    feeds = {}
    try:
        model = lw.load(case.model.SerializeToString(), cache=False, **settings)
        for feeds, expected in case.runs:
            compare(case, feeds, [*model.run(feeds).values()], expected)
    except Exception as error:
        shapes = [x.shape for x in feeds.values()]
        error.add_note(f"{settings}, on {draft.palette} values of {shapes}:\n{_text(case.model)}")
        raise


def case_of(seed):
    """The first of the seed's drafts that the runtime takes."""
    rng = np.random.default_rng(seed)
    for _ in range(_MOST_DRAFTS):
        opset, palette = int(rng.choice(_OPSETS)), str(rng.choice(_PALETTES))
        draft = Draft(rng, opset, palette, F16 if rng.random() < 0.1 else F32, rng.random() < 0.5)
        try:
            model = draft.model(FAMILIES[seed % len(FAMILIES)].write(draft))
            annotated = _with_shapes(model)
            return accepted(draft, annotated if draft.chance(0.3) else model)
        except (UnsuitableError, RuntimeRefusesError) as error:
            reason = error
    raise RuntimeRefusesError(reason)


def _with_shapes(model):
    """Exporters often declare the shapes of inner tensors."""
    model = onnx.shape_inference.infer_shapes(model)
    shapes = (x.type.tensor_type.shape for x in model.graph.value_info)
    if any(dim.dim_value < 0 for shape in shapes for dim in shape.dim):
        raise UnsuitableError("a window does not fit, and the runtime may abort on loading it")
    return model


def accepted(draft, model):
    all_feeds = draft.feeds
    if any(node.op_type in CRASHING_IF_EMPTY for node in model.graph.node):
        all_feeds = [feeds for feeds in all_feeds if all(x.size for x in feeds.values())]
    runs, session = [], None
    for feeds in all_feeds:
        try:
            session = session or unoptimised_session(model.SerializeToString())
            runs.append((feeds, session.run(None, feeds)))
        except Exception as error:  # Its errors have no common base.
            if session is None or (not runs and feeds is all_feeds[-1]):
                raise RuntimeRefusesError(error) from None
    return Case(draft, model, runs)


def _neighbours(case, feeds):
    twin = unoptimised_session(disturbed(case.model, case.draft.floats).SerializeToString())
    while True:
        yield twin.run(None, feeds)


def compare(case, feeds, results, expected):
    """Most results need few neighbours to be explained, so they are made one at a time."""
    # The runtime flushes some subnormal numbers to zero.
    slacks = [float(np.finfo(x.dtype).tiny) if x.dtype.kind == "f" else 0 for x in expected]
    neighbours = islice(_neighbours(case, feeds), _MOST_NEIGHBOURS)
    while True:
        try:
            for at, each in enumerate(zip(results, expected, slacks, strict=True)):
                assert_agrees(*each, f"output {at}")
            return
        except AssertionError:
            if (nearby := next(neighbours, None)) is None:
                raise
        if _shapes(nearby) == _shapes(expected):
            distances = (2 * spread(x, [y]) for x, y in zip(expected, nearby, strict=True))
            slacks = [*map(np.maximum, slacks, distances)]
        elif _shapes(nearby) == _shapes(results):
            return  # A size depends on a value that sits on its threshold.


def _shapes(arrays):
    return [x.shape for x in arrays]


def _text(model):
    return "\n".join(line[:1000] for line in onnx.printer.to_text(model).splitlines())
