"""Non-maximum suppression, and the post-processing of single-shot detectors."""

import numpy as np

from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.flexbuffer import read_map
from lanewise.graph import Tensor, constant
from lanewise.graph.tensor import F32, I32, I64
from lanewise.ops import shapes
from lanewise.ops.arithmetic import Where, add, divide, greater_equal, maximum, multiply, subtract
from lanewise.ops.casts import cast
from lanewise.ops.detection import Detect
from lanewise.ops.elementary import exp
from lanewise.ops.indexing import Gather, GatherElements
from lanewise.ops.movement import Pad
from lanewise.ops.reduction import ArgExtreme, reduce
from lanewise.ops.sorting import top_k
from lanewise.ops.suppression import Suppress

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
_COUNTS = ("max_detections", "max_classes_per_detection", "detections_per_class", "num_classes")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", inputs=6)
def non_max_suppression(call: Call) -> tuple[Tensor, ...]:
    """The second form can lower scores instead of dropping boxes, and gives the scores too."""
    is_soft, (most,) = call.kind.endswith("V5"), call.sizes(2, 1)
    count = call.raw(1, rank=1).shape[0]
    call.builder.check.same_shape(call.raw(0).shape, (count, 4), "the shapes of the boxes")
    limits = [call.raw(position, rank=0) for position in range(3, 5 + is_soft)]
    call.builder.check.same_type(call.raw(0), call.raw(1), *limits, kinds="f")
    b = call.builder
    operands = [
        shapes.expand_dims(b, call.raw(0), [0]),
        shapes.expand_dims(b, call.raw(1), [0, 1]),
        cast(b, shapes.reshape(b, call.raw(2), ()), I64),
    ]
    results = b.apply_all(Suppress(most, drops_at_limit=True), *operands, *limits)
    indices, *scores = (shapes.squeeze(b, x, [0, 1]) for x in results)
    kept = reduce(b, "sum", cast(b, b.apply(greater_equal, indices, 0), I32), [0], keep=False)
    return b.apply(maximum, indices, 0), *scores, kept


def _read_options(call: Call) -> None:
    call.options = _DEFAULTS | read_map(call.scope.file.custom_options(call.operator))
    for name in (*_COUNTS, *_SCALES, "nms_iou_threshold", "nms_score_threshold"):
        value = call.options.get(name)
        is_number = isinstance(value, int if name in _COUNTS else int | float)
        call.require(is_number, f"{name} is {value!r}, but must be a number")
        is_in_range = name == "nms_score_threshold" or 0 < call[name] < 2**20
        call.require(is_in_range, f"{name} is {value}, but must be positive and under 2**20")


def _corners(call: Call) -> Tensor:
    """Decodes the boxes, as the four rows top, left, bottom and right."""
    b, encoded = call.builder, call.raw(0, rank=3)
    b.check.equal(encoded.shape[0], 1, "the batch and 1")
    b.check.same_shape(call.raw(2).shape, (encoded.shape[1], 4), "the shapes of the anchors")
    # Any further values of a box are key points.
    columns = shapes.slice_axis(b, shapes.squeeze(b, encoded, [0]), 1, 0, 4)
    rows = call.real_of(shapes.transpose(b, columns, (1, 0)), 0)
    scales = np.array([[call[name]] for name in _SCALES], F32)
    shifts, growths = shapes.split(b, b.apply(divide, rows, scales), [2, 2], 0)
    origins, sizes = shapes.split(b, call.transposed(2, (1, 0)), [2, 2], 0)
    centres = b.apply(add, b.apply(multiply, shifts, sizes), origins)
    halves = b.apply(multiply, b.apply(exp, growths), b.apply(multiply, sizes, 0.5))
    return shapes.concat(b, [b.apply(side, centres, halves) for side in (subtract, add)], 0)


@translates("TFLite_Detection_PostProcess", inputs=3, custom=True)
def detection_post_process(call: Call) -> list[Tensor]:
    """Gives boxes, classes, scores and their count. Places that are left over hold zeros."""
    _read_options(call)
    b, corners, classes = call.builder, _corners(call), call["num_classes"]
    scores = shapes.squeeze(b, call.raw(1, rank=3), [0])
    background = int(scores.shape[1]) - classes
    call.require(background in (0, 1), f"scores of {scores.shape} are not for {classes} classes")
    scores = shapes.slice_axis(b, scores, 1, background, None)
    most, per_box = call["max_detections"], call["max_classes_per_detection"]
    limits = (call["nms_iou_threshold"], call["nms_score_threshold"])

    if call["use_regular_nms"]:
        by_class = call.real_of(shapes.transpose(b, scores, (1, 0)), 1)
        detect = Detect(most, call["detections_per_class"], *limits)
        boxes, kinds, found = b.apply_all(detect, corners, by_class)
        kinds = shapes.expand_dims(b, kinds, [1])
    else:  # Each box competes with just its best score, whatever the class.
        best = shapes.reshape(b, reduce(b, "max", scores, [1], keep=False), (1, scores.shape[0]))
        boxes, _, found = b.apply_all(Detect(most, most, *limits), corners, call.real_of(best, 1))
        kinds = _best_classes(call, b.apply(Gather(0), scores, boxes), min(per_box, classes))
    chosen = call.real_of(b.apply(GatherElements(1), b.apply(Gather(0), scores, boxes), kinds), 1)
    outlines = b.apply(Gather(0), shapes.transpose(b, corners, (1, 0)), boxes)

    def listed(x: Tensor) -> Tensor:
        """From (detection, its classes, ...) to the one axis of the result."""
        x = shapes.broadcast_to(b, x, (*kinds.shape, *x.shape[2:]))
        x = b.apply(Where(), shapes.expand_dims(b, found, range(1, x.rank)), x, 0)
        if spare := per_box - int(kinds.shape[1]):
            axis, width = (0, spare * most) if call["use_regular_nms"] else (1, spare)
            x = b.apply(Pad(tuple((0, width * (at == axis)) for at in range(x.rank))), x)
        return shapes.reshape(b, x, (1, most * per_box, *x.shape[2:]))

    count = reduce(b, "sum", cast(b, found, F32), [0], keep=True)
    return [
        *map(listed, (shapes.expand_dims(b, outlines, [1]), cast(b, kinds, F32), chosen)),
        count,
    ]


def _best_classes(call: Call, scores: Tensor, count: int) -> Tensor:
    if count == 1:
        return call.apply(ArgExtreme("max", 1, dtype=I32), scores)
    k = constant(count, I32)
    return top_k(call.builder, scores, k, 1, index_type=I32)[1]
