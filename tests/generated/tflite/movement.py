"""Motifs that cut, join and reorder."""

import numpy as np

from tests.generated.tflite.files import OPEN
from tests.generated.tflite.layers import convolution, convolve
from tests.generated.tflite.motifs import motif, need, sizes_of, vector


def _axis(net, x):
    return net.size(-x.rank, x.rank - 1)


@motif(weight=6)
def strided_slice(net, x):
    """Python's indexing, with any of its masks."""
    entries = net.size(1, x.rank)
    begins, ends = (net.rng.integers(-4, 5, entries).tolist() for _ in "be")
    ends = [net.pick(end, end, 1000, 2**31 - 1) for end in ends]
    steps = [net.pick(1, 1, 1, 2, 3, -1, -2) for _ in range(entries)]
    masks = {"begin_mask": net.size(0, 2**entries - 1), "end_mask": net.size(0, 2**entries - 1)}
    masks = {name: bits | net.size(0, 2**entries - 1) for name, bits in masks.items()}
    at, special = net.size(0, entries - 1), net.pick("ellipsis", "new_axis", "shrink_axis", "", "")
    if special == "shrink_axis":
        need(x.rank > 1 and x.least(at) > 0)
        begins[at], steps[at] = net.size(-x.least(at), x.least(at) - 1), 1
    need(special != "new_axis" or x.rank < 4)
    masks |= {f"{special}_mask": 1 << at} if special else {}
    if not special and net.chance(0.3):  # An end that follows an open size.
        size, back = sizes_of(net, x)[at], net.size(0, 3)
        ends[at] = size - back if isinstance(size, int) else net("SUB", size, back)
    begins = net.given([np.int32(begins)] * net.runs) if net.chance(0.2) else begins
    return net("STRIDED_SLICE", x, begins, vector(net, ends), steps, **masks)


@motif(weight=2)
def box(net, x):
    """A part of known size, from a place that may be data."""
    need(min(map(x.least, range(x.rank))) > 0)
    starts = [net.size(0, x.least(axis) - 1) * net.chance() for axis in range(x.rank)]
    counts = [net.size(1, x.least(axis) - start) for axis, start in enumerate(starts)]
    is_offset = OPEN not in x.shape and net.chance()
    if is_offset:
        starts = [start - size * net.chance() for start, size in zip(starts, x.shape, strict=True)]
    starts = net.given([np.int32(starts)] * net.runs) if net.chance() else starts
    if is_offset:
        return net("STRIDED_SLICE", x, starts, counts, [1] * x.rank, offset=True)
    return net("SLICE", x, starts, [net.pick(count, -1) for count in counts])


@motif(weight=3)
def pad(net, x):
    widths = net.rng.integers(0, 3, (x.rank, 2)) * (net.rng.random((x.rank, 1)) < 0.6)
    match net.pick("PAD", "PADV2", "MIRROR_PAD"):
        case "PAD":
            return net("PAD", x, widths.tolist())
        case "PADV2":
            return net("PADV2", x, widths.tolist(), net.pick(1.5, -1.0))
    return net("MIRROR_PAD", x, widths.tolist(), mode=net.pick(0, 1))


@motif(weight=3)
def concatenation(net, x):
    axis = _axis(net, x)
    other = net.pick(x, net("RELU", x), *(y for y in net.earlier if y.rank == x.rank))
    return net("CONCATENATION", *net.pick((x, other), (other, x, other)), axis=axis)


@motif(weight=2)
def split(net, x):
    axis, types = _axis(net, x), ["float32"] * 2
    if x.shape[axis] != OPEN and x.shape[axis] % 2 == 0 and net.chance():
        a, b = net("SPLIT", axis, x, types=types, num_splits=2)
        return net("MUL", a, net("LOGISTIC", b))
    a, b = net("SPLIT_V", x, [net.size(0, x.least(axis)), -1], axis, types=types, num_splits=2)
    return net("CONCATENATION", b, a, axis=axis)


@motif(ranks=[1, 2, 3])
def stack(net, x):
    axis = net.size(-x.rank - 1, x.rank)
    if net.chance():
        return net("EXPAND_DIMS", x, axis)
    return net("PACK", x, net("ABS", x), values_count=2, axis=axis)


@motif(ranks=[2, 3, 4])
def unstack(net, x):
    axis = _axis(net, x)
    need(0 < (count := x.shape[axis]) < 5)
    if count == 1:
        return net("SQUEEZE", x, squeeze_dims=(axis,))
    return net.pick(*net("UNPACK", x, types=["float32"] * count, num=count, axis=axis))


@motif(ranks=[2, 3, 4], weight=3)
def reshape(net, x):
    """Joins two axes."""
    sizes, at = sizes_of(net, x), net.size(0, x.rank - 2)
    # Beside an open size of 0, any size would do for the -1, and LiteRT's is never 0.
    need(not x.ever(lambda run: 0 in run.shape[at : at + 2] and run.shape.count(0) > 1))
    sizes[at : at + 2] = [-1]
    if net.is_old and all(isinstance(n, int) for n in sizes):
        return net("RESHAPE", x, new_shape=tuple(sizes))
    return net("RESHAPE", x, vector(net, sizes))


@motif(ranks=[2, 3, 4], weight=2)
def transpose(net, x):
    return net("TRANSPOSE", x, net.rng.permutation(x.rank).tolist())


@motif(ranks=[4], weight=2)
def channels_first(net, x):
    """litert-torch keeps PyTorch's order between its convolutions."""
    y = net("TRANSPOSE", x, [0, 3, 1, 2])
    y = net("ADD", y, net.normal(1, max(x.shape[-1], 1), 1, 1), fused_activation_function=1)
    return convolution(net, net("TRANSPOSE", y, [0, 2, 3, 1]))


@motif(ranks=[4])
def pixel_shuffle(net, x):
    return net(net.pick("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), x, block_size=2)


@motif(ranks=[4])
def atrous_convolution(net, x):
    need(min(x.shape[1:3]) > 0)
    widths = [[0, size % 2] for size in x.shape[1:3]]
    y = convolve(net, net("SPACE_TO_BATCH_ND", x, [2, 2], widths), 4, 3)
    return net("BATCH_TO_SPACE_ND", y, [2, 2], widths)


@motif(weight=2)
def gather(net, x):
    axis = _axis(net, x)
    need(x.least(axis) > 0)
    shape = net.pick((3,), (1,), (0,), (2, 2) if x.rank < 4 else (5,), () if x.rank > 1 else (2,))
    indices = np.asarray(net.rng.integers(0, x.least(axis), shape), net.pick("i4", "i8"))
    return net("GATHER", x, net.given([indices] * net.runs) if net.chance() else indices, axis=axis)


@motif()
def repetition(net, x):
    if net.chance():
        return net("REVERSE_V2", x, [_axis(net, x) % x.rank])
    return net("TILE", x, net.rng.integers(1, 3, x.rank).tolist())


@motif(ranks=[2, 3], weight=2)
def detections(net, x):
    """The rows whose score passes a threshold, which may be none."""
    need(not x.quant)
    scores = net.given(net.normal(len(run)) for run in x.runs)
    kept = net("WHERE", net("GREATER", scores, net.pick(0.0, 1.0, 9.0)), types=["int64"])
    match net.pick("rows", "squeezed", "broadcast", "scattered"):
        case "rows":
            return net("GATHER_ND", x, kept)
        case "squeezed":  # Without axes, the rank depends on the count.
            indices = net("SQUEEZE", kept, squeeze_dims=(1,) if net.runs > 1 else ())
            return net("GATHER", x, indices)
        case "broadcast":
            first = net(
                "WHERE", net("EQUAL", scores, net("REDUCE_MAX", scores, [0])), types=["int64"]
            )
            return net("SUB", net("GATHER_ND", x, kept), net("GATHER_ND", x, first))
    rows, places = net("GATHER_ND", x, kept), net("CAST", kept, types=["int32"])
    return net("SCATTER_ND", places, rows, vector(net, sizes_of(net, x)), types=["float32"])


@motif(ranks=[1, 2, 3])
def filling(net, x):
    """A class token, for each of the batch."""
    shape = vector(net, [1, *sizes_of(net, x)[1:]])
    if net.chance():
        token = net("FILL", shape, 0.5, types=["float32"])
    else:
        token = net("BROADCAST_TO", net.normal(1), shape)
    return net("CONCATENATION", token, x, axis=0)
