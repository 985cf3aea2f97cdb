"""Movements of a tensor of three axes, by amounts that are computed from its shape."""

import numpy as np

from tests.generated.onnx.drafting import F32, I32, I64, code_of

_END = 2**63 - 1


def write(g):
    x = g.input(g.size(1, 2, 3), g.size(4, 6, 11), g.size(4, 8, 17))
    for _ in range(g.between(1, 4)):
        x = g.one_of(MOVES, x, g.between(0, 2))
    return [x, amount(g, x)] if g.chance(0.3) else [x]


def amount(g, x):
    """A scalar that is computed from the sizes, and may be negative."""
    n, m = g.dim(x, g.between(0, 2)), g.dim(x, g.between(0, 2))
    match g.between(0, 8):
        case 0:
            return n / 2
        case 1:
            return n - g.pick(1, 3, m)
        case 2:
            return (n - 3) / 2
        case 3:
            return g("Mod", n - g.pick(0, 4), 3, fmod=g.pick(0, 1))
        case 4:
            return g(g.pick("Min", "Max"), n, g.pick(m, 3))
        case 5:
            return g(g.pick("Floor", "Ceil"), n.cast(F32) * g.pick(0.5, 0.7, 1 / 3)).cast(I64)
        case 6:
            return g("Where", n > m, n - m, 1)
        case 7:
            return (n.cast(I32) * 2 - 1).cast(I64)
    return n


def sliced(g, x, axis):
    def bound(*usual):
        return g.shape(amount(g, x)) if g.opset >= 10 and g.chance(0.4) else [g.pick(*usual)]

    if g.opset >= 10 and g.chance(0.25):
        ends = {"starts": bound(-1, -2, 3, 10**9), "ends": bound(-_END, -(10**9), 0, -3)}
        return g("Slice", x, **ends, axes=[axis], steps=[g.pick(-1, -2)])
    ends = {"starts": bound(0, 1, -2, -5), "ends": bound(-1, 3, 10**9, 2**31 - 1, _END)}
    return g("Slice", x, **ends, axes=[axis], steps=g.pick(None, None, [2]))


def transposed(g, x, axis):
    return g("Transpose", x, perm=g.rng.permutation(3).tolist())


def regrouped(g, x, axis):
    a, b, c = (g.dim(x, at) for at in range(3))
    match g.between(0, 4):
        case 0:
            return g("Reshape", x, g.shape(a * b, 1, c), allowzero=g.pick(None, 1))
        case 1:
            return g("Reshape", x, g.pick([0, -1, 1], [-1, 0, 1], [1, -1, 2], [0, 0, -1]))
        case 2:
            return g("Reshape", x, g.shape(c, -1, a))
        case 3:
            return g("Unsqueeze", g("Flatten", x, axis=axis), axes=[g.between(0, 2)])
    return g("Reshape", g("Squeeze", x), g("Shape", x))


def padded_to_multiple(g, x, axis):
    n, pads = g.dim(x, axis), [0] * 6
    pads[3 + axis] = g("Mod", 4 - g("Mod", n, 4), 4) if g.chance() else (n + 3) / 4 * 4 - n
    return g("Pad", x, pads=g.shape(*pads), mode=g.pick("constant", "constant", "edge"))


def joined(g, x, axis):
    return g("Concat", x, g.pick(x, g("Neg", x), sliced(g, x, axis)), axis=axis)


def halved(g, x, axis):
    n = g.dim(x, axis)
    parts = {"num_outputs": 2} if g.opset >= 18 and g.chance() else {}
    if not parts and g.opset >= 13:
        parts = {"split": g.shape(n / 2, n - n / 2)}
    first, second = g("Split", x, axis=axis, **parts, dtype=[x.dtype] * 2)
    return g("Concat", second, first, axis=axis) if g.chance() else second


def repeated(g, x, axis):
    if g.chance():
        return g("Tile", x, [1 + (at == axis) for at in range(3)])
    # PyTorch's expand, in which -1 keeps a size.
    wanted = g.shape(*(g.dim(x, at) if at == axis else -1 for at in range(3)))
    first = g("Slice", x, starts=[0], ends=[1], axes=[axis])
    return g("Expand", first, g("Where", g("Equal", wanted, [-1] * 3), [1] * 3, wanted))


def gathered(g, x, axis):
    n = g.dim(x, axis)
    limits = g.pick((np.int64(0), n, np.int64(2)), (n - 1, np.int64(-1), np.int64(-1)))
    return g("Gather", x, g("Range", *limits), axis=axis)


def centred(g, x, axis):
    total = g("ReduceSum", x, axes=[axis])
    return x - total / g.dim(x, axis).cast(x.dtype)


def with_positions(g, x, axis):
    at = g("Range", np.int64(0), g.dim(x, axis), np.int64(1)).cast(x.dtype)
    return x + g("Reshape", at, [-1 if each == axis else 1 for each in range(3)])


def broadcast(g, x, axis):
    """Against another input, whose sizes are open too and may be 1."""
    return x * g.input(*(g.size(1) for _ in range(axis + 1)))


def assigned(g, x, axis):
    """PyTorch's x[::2] = 0."""
    rows = g("Range", np.int64(0), g.dim(x, 0), np.int64(2))
    zeros = g("ConstantOfShape", g("Shape", g("Gather", x, rows)), dtype=F32)
    updates = g("Cast", zeros, to=code_of(x.dtype), dtype=x.dtype)
    return g("ScatterND", x, g("Unsqueeze", rows, axes=[1]), updates)


def along(g, x, axis):
    if g.chance():
        return g("Softmax", x, axis=axis)
    return g("CumSum", x, np.int64(axis), reverse=g.pick(0, 1))


MOVES = (
    *(sliced, sliced, transposed, regrouped, regrouped, padded_to_multiple, joined, halved),
    *(repeated, gathered, centred, with_positions, broadcast, assigned, along),
)
