"""One operator at a time, on every type that its schema lists, with random attributes."""

import numpy as np

from tests.generated.onnx.drafting import BOOL, F32, I32, I64, UnsuitableError, schema_of
from tests.generated.onnx.values import drawn

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {
    f"tensor({name})": np.dtype("float32" if name == "float" else name)
    for name in ("bool", "float16", "float", "double", *_INTEGERS)
}
#: For each operator, the function that writes a node of it.
WRITERS = {}


def write(g):
    # Each writer has a share of its own, or the many simple operators would crowd out the rest.
    writer = g.pick(*(WRITERS.values() if g.chance(0.4) else dict.fromkeys(WRITERS.values())))
    operator = g.pick(*(name for name in WRITERS if WRITERS[name] is writer))
    g.motifs.append(writer)
    results = writer(g, operator, _type_for(g, operator))
    return results if isinstance(results, list) else [results]


def writes(names):
    def register(writer):
        WRITERS.update(dict.fromkeys(names.split(), writer))
        return writer

    return register


def _type_for(g, operator, operand=0):
    if not g.has(operator):
        raise UnsuitableError(f"opset {g.opset} has no {operator}")
    inputs = schema_of(operator, g.opset).inputs
    allowed = inputs[operand if operator != "Where" else 1].types
    if "tensor(float)" in allowed and g.chance(0.25):
        return F32
    return g.pick(*(dtype for name, dtype in _TYPES.items() if name in allowed))


def _sizes(g, least=0, most=3):
    return [g.size(2, 3, 5, 19) for _ in range(g.between(least, most))]


def _fixed_sizes(g, least=1, most=3):
    return [g.pick(1, 2, 3, 5, 19) for _ in range(g.between(least, most))]


def _axis(g, rank):
    return g.between(-rank if g.opset >= 11 else 0, rank - 1)


def _some(g, operator, **choices):
    """A random choice for each of these attributes that the opset has, or its default."""
    return {key: g.pick(None, *each) for key, each in choices.items() if g.has(operator, key)}


def _operand(g, shape, dtype, values=None):
    """An input or a constant."""
    if any(isinstance(n, str) for n in shape) or g.chance():
        return g.input(*shape, dtype=dtype, values=values)
    array = values(shape) if values else drawn(g.rng, g.palette, tuple(shape), dtype)
    return g.constant(np.asarray(array).astype(dtype))


def _broadcasting(g, shape):
    return [n if g.chance(0.7) else 1 for n in shape[g.between(0, len(shape)) :]]


def _among(g, *choices):
    return lambda shape: g.rng.choice(choices, shape)


def _indices(g, shape, size):
    def values(shape):
        return g.rng.integers(-size if g.opset >= 11 else 0, size, shape)

    return _operand(g, shape, g.pick(I64, I64, I32), values)


@writes("Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu")
@writes("HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu")
@writes("Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu")
@writes("NonZero Shape Size")
def unary(g, operator, dtype):
    numbers = dict.fromkeys(["alpha", "beta", "gamma", "bias", "lambd"], (0.5, 1.5, 2.0))
    flags = dict.fromkeys(["detect_negative", "detect_positive"], (0,))
    attributes = _some(g, operator, **numbers, **flags, start=(1, -1, -5), end=(1, -1, 9))
    # The runtime takes a scalar's NonZero to have one axis, where the spec says none.
    return g(operator, g.input(*_sizes(g, operator == "NonZero"), dtype=dtype), **attributes)


@writes("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual")
@writes("Max Mean Min Mul Or PRelu Sub Sum Xor")
def binary(g, operator, dtype):
    shape = _sizes(g)
    count = g.between(0, 2) if operator in ("Max", "Mean", "Min", "Sum") else 1
    others = [_operand(g, _broadcasting(g, shape), dtype) for _ in range(count)]
    return g(operator, *[g.input(*shape, dtype=dtype), *others][:: g.pick(1, 1, -1)])


@writes("Div Mod")
def dividing(g, operator, dtype):
    shape = _sizes(g)
    # An integer divided by 0, or the lowest by -1, is undefined, and may kill the runtime.
    divisors = None if dtype.kind == "f" else _among(g, 1, 2, 3, 7, 100, -2, -5)
    y = _operand(g, _broadcasting(g, shape), dtype, divisors)
    return g(operator, g.input(*shape, dtype=dtype), y, **_some(g, operator, fmod=(1, 1)))


@writes("Pow")
def power(g, operator, dtype):
    shape, exponent_type = _sizes(g), g.pick(dtype, _type_for(g, operator, 1))
    # An integer result that is not finite or out of range is undefined.
    bases = (
        None
        if dtype.kind == "f"
        else _among(g, 1, 2, 3, 9, *[-1, -3] * (exponent_type.kind != "f"))
    )
    exponents = _among(g, 0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5)
    y = _operand(g, g.pick([], _broadcasting(g, shape)), exponent_type, exponents)
    return g(operator, g.input(*shape, dtype=dtype, values=bases), y, dtype=dtype)


@writes("BitShift")
def shift(g, operator, dtype):
    shape = _sizes(g)
    counts = _operand(g, _broadcasting(g, shape), dtype, _among(g, *range(8 * dtype.itemsize)))
    return g(operator, g.input(*shape, dtype=dtype), counts, direction=g.pick("LEFT", "RIGHT"))


@writes("Where")
def where(g, operator, dtype):
    shape = _sizes(g)
    x, y = (_operand(g, _broadcasting(g, shape), dtype) for _ in range(2))
    return g(operator, g.input(*shape, dtype=BOOL), x, y, dtype=dtype)


@writes("Clip")
def clip(g, operator, dtype):
    number = float if g.opset < 11 else dtype.type
    limits = {key: g.pick(None, *map(number, (0, 1, 6))) for key in ("min", "max")}
    return g(operator, g.input(*_sizes(g), dtype=dtype), **limits)


@writes("Cast CastLike")
def cast(g, operator, dtype):
    x = g.input(*_sizes(g), dtype=dtype)
    for _ in range(g.between(1, 2)):
        to = g.pick(*_TYPES.values())
        if x.dtype.kind == "f" and to.kind in "iu":  # What is out of range is undefined.
            x = g("Where", g("Abs", x) < 128.0, g("Abs", x) if to.kind == "u" else x, 1.0)
        x = x.cast(to) if operator == "Cast" else g(operator, x, np.zeros(1, to), dtype=to)
    return x


@writes("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd")
@writes("ReduceSum ReduceSumSquare")
def reduction(g, operator, dtype):
    shape = _sizes(g)
    axes = g.rng.permutation(len(shape))[: g.between(0, len(shape))]
    axes = (axes - g.pick(0, len(shape))).tolist() or None
    flags = _some(g, operator, keepdims=(0,), noop_with_empty_axes=(0, 1))
    # Which partial product overflows depends on their order.
    values = _among(g, 1, 1, -1, 0.5, 1, 1, 1, 2) if operator == "ReduceProd" else None
    return g(operator, g.input(*shape, dtype=dtype, values=values), axes=axes, **flags)


@writes("ArgMax ArgMin Flatten Hardmax LogSoftmax LpNormalization Softmax")
def along_an_axis(g, operator, dtype):
    shape = _sizes(g, 1)
    flags = _some(g, operator, keepdims=(0,), select_last_index=(1,), p=(1,))
    return g(operator, g.input(*shape, dtype=dtype), axis=_axis(g, len(shape)), **flags)


@writes("CumSum")
def cumulative(g, operator, dtype):
    shape, flags = _sizes(g, 1), _some(g, operator, exclusive=(1,), reverse=(1,))
    return g(operator, g.input(*shape, dtype=dtype), np.int32(_axis(g, len(shape))), **flags)


@writes("TopK")
def top_k(g, operator, dtype):
    shape, k = _sizes(g, 1), g.pick(0, 1, 2, 3)
    flags = _some(g, operator, largest=(0,)) | ({"k": k} if g.opset < 10 else {"K": [k]})
    x = g.input(*shape, dtype=dtype)
    return g(operator, x, axis=_axis(g, len(shape)), **flags, dtype=[dtype, I64])


@writes("Unique")
def unique(g, operator, dtype):
    x = g.input(*_sizes(g, 1, 2), dtype=dtype, values=_among(g, 0, 1, 2))
    return g(
        operator, x, **_some(g, operator, axis=(0, -1), sorted=(0,)), dtype=[dtype, *[I64] * 3]
    )


def _sliding(g, operator, rank):
    """The sizes of a window, and the attributes that move it."""
    sizes = [g.pick(1, 2, 3, 3, 5) for _ in range(rank)]
    attributes = _some(
        g,
        operator,
        strides=[[g.pick(1, 1, 2, 2, 3, 5) for _ in sizes]] * 3,
        dilations=[[g.between(1, 2) for _ in sizes]],
        ceil_mode=(1,),
        count_include_pad=(1,),
        p=(1, 3),
    )
    pads = [g.between(0, n - 1) for n in sizes * 2]
    automatic = {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    attributes |= g.pick({}, {"pads": pads}, {"pads": pads}, automatic)
    return sizes, {key: x for key, x in attributes.items() if x is not None}


def _image(g, dtype, rank, channels):
    return g.input(g.size(1, 2), channels, *(g.size(4, 7, 12) for _ in range(rank)), dtype=dtype)


@writes("AveragePool LpPool MaxPool")
def pool(g, operator, dtype):
    sizes, attributes = _sliding(g, operator, g.pick(1, 2, 2, 3))
    if operator == "MaxPool" and g.opset >= 8 and g.chance(0.3):
        attributes |= {"dtype": [dtype, I64], "storage_order": g.pick(0, 1)}
    return g(operator, _image(g, dtype, len(sizes), g.pick(1, 3)), kernel_shape=sizes, **attributes)


@writes("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(g, operator, dtype):
    return g(operator, _image(g, dtype, g.between(1, 3), 3), **_some(g, operator, p=(1, 3)))


@writes("Conv ConvTranspose")
def convolution(g, operator, dtype):
    sizes, attributes = _sliding(g, operator, g.pick(1, 2, 2, 3))
    group, inputs, outputs = g.pick(1, 1, 3), g.pick(1, 2, 5), g.pick(1, 2, 9)
    shape = (group * outputs, inputs) if operator == "Conv" else (group * inputs, outputs)
    if operator == "ConvTranspose":
        extras = [g.between(0, n - 1) for n in attributes.get("strides", [1] * len(sizes))]
        attributes |= _some(g, operator, output_padding=[extras])
    filters = _operand(g, [*shape, *sizes], dtype, g.rng.standard_normal)
    bias = _operand(g, [group * outputs], dtype, g.rng.standard_normal) if g.chance() else None
    x = _image(g, dtype, len(sizes), group * inputs)
    return g(operator, x, filters, bias, group=group, **attributes)


def _factor(g, shape, dtype):
    """Without zeros, which lanewise may skip even against a NaN."""
    return _operand(g, shape, dtype, _among(g, -3, -1, 1, 2, 5))


@writes("MatMul")
def product(g, operator, dtype):
    batch, depth = _sizes(g, 0, 2), g.size(3, 8, 19)
    left = g.pick([depth], [*batch, g.size(2, 7), depth], [*batch, g.size(2, 7), depth])
    right = g.pick([depth], [depth, g.size(3, 17)], [*_broadcasting(g, batch), depth, g.size(3)])
    return g(operator, g.input(*left, dtype=dtype), _factor(g, right, dtype))


@writes("Gemm")
def general_product(g, operator, dtype):
    rows, depth, columns = _sizes(g, 3, 3)
    flips = {"transA": g.pick(0, 1), "transB": g.pick(0, 1)}
    left = g.input(*[rows, depth][:: 1 - 2 * flips["transA"]], dtype=dtype)
    right = _factor(g, [depth, columns][:: 1 - 2 * flips["transB"]], dtype)
    addend = _operand(g, _broadcasting(g, [rows, columns]), dtype) if g.chance(0.8) else None
    factors = _some(g, operator, alpha=(0.5, -2.0), beta=(0.0, 2.0))
    return g(operator, left, right, addend, **flips, **factors)


@writes("Einsum")
def einsum(g, operator, dtype):
    equation = g.pick(
        *("ij,jk->ik", "bij,bkj->bik", "i,j->ij", "ij->j", "ijk->kij", "ij,ij->", "bi,ij,bj->b"),
        *("...j,jk->...k", "ij,kj", "ii->i", "ii", "bij,bij->bi"),
    )
    sizes = {label: g.size(2, 3, 7) for label in "bijk"}
    terms = equation.partition("->")[0].replace("...", "bi").split(",")
    operands = [g.input(*map(sizes.get, term), dtype=dtype) for term in terms]
    return g(operator, *operands, equation=equation)


@writes("Gather")
def gather(g, operator, dtype):
    shape = _fixed_sizes(g)
    axis = _axis(g, len(shape))
    indices = _indices(g, _sizes(g, 0, 2), shape[axis])
    return g(operator, g.input(*shape, dtype=dtype), indices, axis=axis)


def _combining(g, operator):
    return _some(g, operator, reduction=("add", "mul", "max", "min"))


@writes("GatherElements Scatter ScatterElements")
def by_element(g, operator, dtype):
    shape = _fixed_sizes(g)
    axis, picked = _axis(g, len(shape)), [g.between(1, n) for n in shape]
    operands = [g.input(*shape, dtype=dtype), _indices(g, picked, shape[axis])]
    if operator != "GatherElements":
        operands.append(_operand(g, picked, dtype))
    return g(operator, *operands, axis=axis, **_combining(g, operator))


@writes("GatherND ScatterND")
def by_position(g, operator, dtype):
    shape, rows = _fixed_sizes(g), _sizes(g, 0, 2)
    depth = g.between(1, len(shape))
    limits = np.array(shape[:depth])
    indices = _operand(g, [*rows, depth], I64, lambda n: g.rng.integers(-limits, limits, n))
    updates = [_operand(g, [*rows, *shape[depth:]], dtype)] if operator == "ScatterND" else []
    return g(operator, g.input(*shape, dtype=dtype), indices, *updates, **_combining(g, operator))


@writes("Compress")
def compress(g, operator, dtype):
    shape = _sizes(g, 1)
    condition = _operand(g, [g.pick(shape[0], 2)], BOOL)
    return g(operator, g.input(*shape, dtype=dtype), condition, axis=g.pick(None, 0))


@writes("OneHot")
def one_hot(g, operator, dtype):
    shape = _sizes(g, 1, 2)
    indices = g.input(*shape, dtype=g.pick(dtype, I64), values=_among(g, 0, 1, 3, 4, 9, -1, -7))
    values = np.array([g.pick(0, 2), 1], g.pick(np.float32, I64, I32))
    depth = np.array(4, g.pick(indices.dtype, I64))
    return g(operator, indices, depth, values, axis=_axis(g, len(shape) + 1), dtype=values.dtype)


@writes("Trilu")
def triangle(g, operator, dtype):
    k = _operand(g, [], I64) if g.chance() else None
    return g(operator, g.input(*_sizes(g, 2), dtype=dtype), k, upper=g.pick(0, 1))


@writes("ReverseSequence")
def reversal(g, operator, dtype):
    batch, axis = g.size(2, 3), g.pick(0, 1)
    x = g.input(*[batch, 4][:: 1 - 2 * axis], *_sizes(g, 0, 1), dtype=dtype)
    lengths = _operand(g, [batch], I64, _among(g, 0, 1, 2, 4))
    return g(operator, x, lengths, batch_axis=axis, time_axis=1 - axis)


@writes("Pad")
def pad(g, operator, dtype):
    shape, mode = _sizes(g, 1), g.pick("constant", "constant", "reflect", "edge", "wrap")
    pads = [g.pick(0, 0, 1, 2, -1 if mode == "constant" else 1) for _ in shape * 2]
    fill = _some(g, operator, value=(2.0,), constant_value=(np.ones((), dtype),))
    return g(operator, g.input(*shape, dtype=dtype), pads=pads, mode=mode, **fill)


@writes("Concat Expand Tile Transpose")
def movement(g, operator, dtype):
    shape = _sizes(g, 1)
    x, rank = g.input(*shape, dtype=dtype), len(shape)
    match operator:
        case "Concat":
            return g(operator, x, _operand(g, shape, dtype), axis=_axis(g, rank))
        case "Expand":
            return g(operator, x, [g.pick(0, 2), *[1] * rank])
        case "Tile":
            return g(operator, x, [g.pick(0, 1, 2, 2, 3) for _ in shape])
    return g(operator, x, perm=g.pick(None, g.rng.permutation(rank).tolist()))


@writes("Range")
def counting(g, operator, dtype):
    starts, ends = (_among(g, 0, 1, -3, 0.3, 7, 2.1) for _ in range(2))
    steps = _among(g, 1, 2, -1, -3, *[0.1, 0.3, -0.7] * (dtype.kind == "f"))
    start = g.input(dtype=dtype, values=starts)
    g.floats.pop(start.name, None)
    step = steps(()).astype(dtype)
    y = g(operator, start, ends(()).astype(dtype), step)
    # The runtime adds each step to the last sum, where the spec multiplies, so its errors grow.
    return y if step % 1 == 0 else g("Shape", y)


@writes("Resize")
def resize(g, operator, dtype):
    mode = g.pick("nearest", "nearest", "linear", "cubic") if dtype.kind == "f" else "nearest"
    transforms = ("asymmetric", "align_corners", "pytorch_half_pixel")
    attributes = _some(
        g,
        operator,
        coordinate_transformation_mode=transforms,
        nearest_mode=("floor", "ceil", "round_prefer_ceil"),
    )
    unused = np.float32([]) if g.opset in (11, 12) else None
    x = g.input(1, 2, g.size(3, 7, 14), g.size(5, 10, 26), dtype=dtype)
    if g.opset >= 11 and g.chance():
        amounts = {"scales": unused, "sizes": [1, 2, g.between(1, 24), g.between(1, 46)]}
    else:
        factors = (g.pick(0.5, 0.6, 1, 1.5, 1.7, 2, 3) for _ in range(2))
        amounts = {"scales": np.float32([1, 1, *factors])}
    return g(operator, x, roi=unused, mode=mode, **amounts, **attributes)


@writes("BatchNormalization GroupNormalization InstanceNormalization LRN MeanVarianceNormalization")
def normalisation(g, operator, dtype):
    x = _image(g, dtype, 2 if operator in ("LRN", "MeanVarianceNormalization") else g.pick(1, 2), 6)
    count = schema_of(operator, g.opset).min_input - 1
    attributes = {"LRN": {"size": g.pick(1, 3, 5)}, "GroupNormalization": {"num_groups": 3}}
    parameters = (g.scales(6).astype(dtype) for _ in range(count))
    return g(operator, x, *parameters, **attributes.get(operator, {}))


@writes("QuantizeLinear")
def quantisation(g, operator, dtype):
    integers, shape = g.pick(np.uint8, np.int8, np.uint16, np.int16), g.pick((), (3,))
    scale, zero = (
        (g.scales(*shape) / 16).astype(dtype),
        g.rng.integers(9, size=shape).astype(integers),
    )
    steps = g(
        operator, g.input(g.size(2, 5), 3, g.size(7), dtype=dtype), scale, zero, dtype=integers
    )
    return [steps, g("DequantizeLinear", steps, scale, zero, dtype=dtype)]


@writes("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def integer_product(g, operator, dtype):
    if "Conv" in operator:
        sizes, attributes = _sliding(g, operator, g.pick(1, 2, 2))
        left, shape = [g.size(1, 2), 5, *(g.size(7, 12) for _ in sizes)], [9, 5, *sizes]
    else:
        attributes, left, shape = {}, [*_sizes(g, 1, 2), 19], [19, 9]
    # Of 7 bits, or the runtime's sums of pairs saturate on an x86 CPU without VNNI.
    integers, low = g.pick((np.int8, -63), (np.uint8, 0))
    weights, weights_zero = g.rng.integers(low, 64, shape, integers), integers(g.pick(0, 0, 7))
    x = g.input(*left, dtype=np.uint8, values=_among(g, *range(256)))
    zero = np.uint8(g.between(0, 255))
    if "Integer" in operator:
        return g(operator, x, weights, zero, weights_zero, **attributes, dtype=I32)
    # Powers of two, so that the runtime's rounded product of the scales is exact.
    operands = (x, np.float32(2**-5), zero, weights, np.float32(2**-7), weights_zero)
    # Ties go to even before the runtime adds the zero point, and after lanewise does.
    even = zero & np.uint8(254)
    return g(operator, *operands, np.float32(2**-4), even, **attributes, dtype=np.uint8)


@writes("LayerNormalization RMSNormalization")
def norm_of_last_axes(g, operator, dtype):
    inner = _fixed_sizes(g, 1, 2)
    x, scale = g.input(*_sizes(g, 0, 2), *inner, dtype=dtype), g.scales(*inner).astype(dtype)
    return g(operator, x, scale, axis=-len(inner), **_some(g, operator, epsilon=(0.1,)))


@writes("DepthToSpace SpaceToDepth")
def blocks(g, operator, dtype):
    x = g.input(g.size(1, 2), 8, g.size(2, 6), g.size(4, 10), dtype=dtype)
    return g(operator, x, blocksize=2, **_some(g, operator, mode=("CRD",)))


@writes("GridSample")
def sampling(g, operator, dtype):
    mode = g.pick("nearest", *(("linear", "cubic") if g.opset >= 20 else ("bilinear", "bicubic")))
    flags = _some(g, operator, align_corners=(1,), padding_mode=("border", "reflection"))
    x = g.input(batch := g.size(1, 2), 2, g.pick(1, 4, 7), g.pick(2, 5), dtype=dtype)
    grid = g.input(batch, 3, 4, 2, dtype=dtype, values=g.rng.standard_normal)
    return g(operator, x, grid, mode=mode, **flags)
