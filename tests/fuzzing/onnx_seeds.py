"""Tiny .onnx models for the fuzzer to damage: every translation, and graphs for the passes."""

from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

#: The file of weights that lies beside every model, and its contents.
BESIDE, BESIDE_BYTES = "weights.bin", np.arange(16, dtype="f4").tobytes()
_OPSET = 24
_DOMAINS = {"": "", "ms": "com.microsoft", "ml": "ai.onnx.ml"}


class Fed(NamedTuple):
    """An input of the model."""

    shape: tuple
    dtype: str


def x(*shape, dtype="f4"):
    return Fed(shape, dtype)


def w(*shape, dtype="f4"):
    """Weights."""
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7 + 1
    return np.asarray(values / 8 if np.dtype(dtype).kind == "f" else values).astype(dtype)


def ints(*values):
    return np.array(values, "i8")


@cache
def seeds():
    """Each is a `ModelProto`."""
    singles = (*_arithmetic(), *_movement(), *_layers(), *_quantised(), *_microsoft())
    singles += (*_sampling(), *_classical(), *_text())
    return [*singles, *_stored_apart(), *map(_parsed, _GRAPHS)]


def _one(operator, *operands, gives=1, opset=_OPSET, **attributes):
    names = ["" if value is None else f"x{at}" for at, value in enumerate(operands)]
    inputs, constants = [], []
    for name, value in zip(names, operands, strict=True):
        if isinstance(value, Fed):
            code = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
            inputs.append(helper.make_tensor_value_info(name, code, value.shape))
        elif name:
            constants.append(numpy_helper.from_array(np.asarray(value), name))
    results = [f"y{at}" for at in range(gives)]
    prefix, _, operator = operator.rpartition(".")
    node = helper.make_node(operator, names, results, domain=_DOMAINS[prefix], **attributes)
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ()) for name in results]
    graph = helper.make_graph([node], "seed", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    opsets += [helper.make_opsetid("ai.onnx.ml", 5)] if prefix == "ml" else []
    return helper.make_model(graph, opset_imports=opsets)


_ROWS, _IMAGE, _SERIES = x(2, 3), x(1, 2, 4, 4), x(1, 3, 4)
_HALF, _ZERO, _TWO = np.float32(0.5), np.uint8(3), np.int64(2)


def _arithmetic():
    singles = """Exp IsInf LeakyRelu HardSigmoid Elu Celu Selu Swish Gelu ThresholdedRelu Shrink
        EyeLike RandomNormalLike Bernoulli Multinomial Hardmax Softmax ArgMax LpNormalization"""
    yield from (_one(name, _ROWS) for name in singles.split())
    for name in ("Add", "Max", "Mean", "Pow", "PRelu", "SwiGLU", "CastLike"):
        yield _one(name, _ROWS, w(2, 3))
    yield _one("Div", x("n", 3, dtype="i4"), x(3, dtype="i4"))
    yield _one("Mod", x(3, dtype="i8"), ints(2), fmod=0)
    yield _one("BitShift", x(3, dtype="u1"), w(3, dtype="u1"), direction="LEFT")
    yield _one("Where", x(2, 1, dtype="?"), _ROWS, _HALF)
    yield _one("Clip", _ROWS, -_HALF, _HALF)
    yield _one("Clip", _ROWS, opset=6, min=0.0, max=6.0)
    yield _one("Cast", _ROWS, to=onnx.TensorProto.INT32)
    yield _one("Constant", value_ints=[1, 2])
    yield _one("ConstantOfShape", ints(2, 3), value=numpy_helper.from_array(w(1)))
    yield _one("Range", np.int64(0), np.int64(5), _TWO)
    yield _one("RandomUniform", shape=[2, 3], seed=1.0)
    yield _one("Dropout", _ROWS, _HALF, np.bool_(True), gives=2, seed=1)
    yield from (_one(f"Reduce{how}", _IMAGE, ints(1, 3)) for how in ("Sum", "Max", "LogSumExp"))
    yield _one("ReduceMean", x("n", 3), opset=13, axes=[0], keepdims=0)
    yield _one("CumSum", _ROWS, np.int64(1), exclusive=1)
    # These have no translation, and run on onnx.reference.
    yield _one("Det", x(2, 2))
    yield _one("CumProd", _ROWS, np.int64(1), opset=26)
    yield _one("HannWindow", np.int64(4))


def _movement():
    places = x(2, 2, dtype="i8")
    for name in ("Identity", "Shape", "Size", "Flatten", "Squeeze", "NonZero"):
        yield _one(name, x(1, "n", 3))
    yield _one("Reshape", _ROWS, ints(0, 1, -1))
    yield _one("Unsqueeze", _ROWS, ints(1))
    yield _one("Transpose", _IMAGE, perm=[0, 2, 3, 1])
    yield _one("Expand", x(3), ints(2, 1))
    yield _one("Tile", _ROWS, ints(2, 2))
    yield _one("Concat", _ROWS, w(2, 1), axis=1)
    yield _one("Split", _ROWS, ints(1, 2), gives=2, axis=1)
    yield _one("Split", _ROWS, gives=2, axis=1, num_outputs=2)
    yield _one("Slice", x("n", 3), ints(0, 2), ints(2, 0), ints(0, 1), ints(1, -1))
    yield _one("Pad", _ROWS, ints(1, 0, 0, 2), _HALF)
    yield _one("Pad", _ROWS, ints(1, 2), None, ints(1), mode="reflect")
    yield _one("CenterCropPad", _ROWS, ints(3, 2))
    yield _one("DepthToSpace", x(1, 4, 2, 2), blocksize=2, mode="CRD")
    yield _one("SpaceToDepth", _IMAGE, blocksize=2)
    yield from (_one(name, _ROWS, places) for name in ("Gather", "GatherElements", "GatherND"))
    yield _one("ScatterElements", _ROWS, places, x(2, 2), axis=1)
    yield _one("ScatterND", _ROWS, places, x(2), reduction="add")
    yield _one("Compress", _ROWS, x(2, dtype="?"), axis=0)
    yield _one("TopK", _ROWS, ints(2), gives=2)
    yield _one("Unique", _ROWS, gives=4, axis=0)
    yield _one("NonMaxSuppression", x(1, 3, 4), x(1, 2, 3), ints(2), w(1), w(1))
    yield _one("OneHot", places, _TWO, w(2))
    yield _one("Trilu", _ROWS, np.int64(1))
    yield _one("ReverseSequence", _ROWS, ints(1, 2, 2))


def _layers():
    sliding = {"kernel_shape": [2, 2], "strides": [2, 1], "pads": [0, 1, 1, 0], "dilations": [1, 1]}
    yield _one("Conv", _IMAGE, w(3, 2, 2, 2), w(3), **sliding)
    yield _one("Conv", _IMAGE, w(2, 1, 3, 3), group=2, auto_pad="SAME_UPPER")
    yield _one("Conv", x(1, 2, "n"), x(3, 2, 2))
    yield _one("ConvTranspose", _IMAGE, w(2, 3, 2, 2), w(3), output_padding=[1, 0], **sliding)
    yield _one("MaxPool", _IMAGE, gives=2, ceil_mode=1, **sliding)
    yield from (_one(name, _IMAGE, **sliding) for name in ("AveragePool", "LpPool"))
    yield from (_one(f"Global{how}Pool", _IMAGE) for how in ("Average", "Max", "Lp"))
    yield _one("Upsample", _IMAGE, np.float32([1, 1, 2, 2]), opset=9)
    yield _one("Resize", _IMAGE, None, np.float32([1, 1, 2, 0.5]), mode="linear")
    yield _one("Resize", _IMAGE, None, None, ints(3, 5), axes=[2, 3], mode="cubic", antialias=1)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize"}
    yield _one("Resize", _ROWS, w(4), None, ints(3, 3), **crop)
    yield _one("MatMul", x(2, "n", 3), w(3, 5))
    yield _one("MatMul", _ROWS, x(3))
    yield _one("Gemm", _ROWS, w(5, 3), w(5), transB=1, alpha=0.5)
    yield _one("Einsum", _SERIES, x(4, 2), equation="...ij,jk->...ki")
    heads, past = x(1, 2, 3, 4), x(1, 2, 1, 4)
    yield _one("Attention", heads, heads, heads, x(3, 4), past, past, gives=4, is_causal=1)
    yield _one("Attention", _SERIES, _SERIES, _SERIES, q_num_heads=2, kv_num_heads=2)
    yield _one("Attention", past, heads, heads, x(1, 3, dtype="?"))
    yield _one("RotaryEmbedding", heads, w(5, 2), w(5, 2), x(1, 3, dtype="i8"))
    for name, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        weights = (w(2, 2 * gates, 4), w(2, 2 * gates, 2), w(2, 4 * gates))
        options = {"hidden_size": 2, "direction": "bidirectional"}
        yield _one(name, _SERIES, *weights, x(3, dtype="i4"), x(2, 3, 2), gives=2, **options)
    yield _one("BatchNormalization", _IMAGE, *[w(2)] * 4)
    yield _one("LayerNormalization", _ROWS, w(3), w(3), gives=3)
    yield _one("RMSNormalization", _ROWS, w(3))
    yield _one("InstanceNormalization", _IMAGE, w(2), w(2))
    yield _one("GroupNormalization", _IMAGE, w(2), w(2), num_groups=2)
    yield _one("MeanVarianceNormalization", _IMAGE)
    yield _one("LRN", _IMAGE, size=3)


def _quantised():
    rows, image, step = x(2, 3, dtype="u1"), x(1, 2, 4, 4, dtype="u1"), (_HALF, _ZERO)
    matrix, filters, signed = w(3, 5, dtype="i1"), w(3, 2, 2, 2, dtype="i1"), (_HALF, np.int8(0))
    yield _one("QuantizeLinear", _ROWS, w(3), w(3, dtype="u1"), axis=1)
    yield _one("DequantizeLinear", rows, w(2, 2), axis=1, block_size=2)
    yield _one("DynamicQuantizeLinear", _ROWS, gives=3)
    yield _one("MatMulInteger", rows, matrix, _ZERO)
    yield _one("QLinearMatMul", rows, *step, matrix, *signed, *step)
    yield _one("ConvInteger", image, filters, _ZERO, pads=[1, 1, 1, 1])
    deep = x(1, 32, 8, 8, dtype="u1"), w(32, 32, 3, 3, dtype="i1")  # For Winograd's transform.
    yield _one("ConvInteger", *deep, _ZERO, pads=[1, 1, 1, 1])
    yield _one("QLinearConv", image, *step, filters, *signed, *step, w(3, dtype="i4"))
    yield _one("ms.MatMulIntegerToFloat", rows, matrix, _HALF, w(5), _ZERO, None, w(5))
    yield _one("ms.DynamicQuantizeMatMul", _ROWS, matrix, *signed, w(5))
    weights = (w(1, 4, 8, dtype="i1"), w(1, 2, 8, dtype="i1"), w(1, 16), *[None] * 4)
    steps = (w(1), w(1, dtype="i1")) * 2
    yield _one("ms.DynamicQuantizeLSTM", _SERIES, *weights, *steps, hidden_size=2)
    yield _one("ms.MatMulNBits", x(2, 16), w(3, 1, 8, dtype="u1"), w(3), K=16, N=3, block_size=16)
    yield _one("ms.MatMulNBits", x(1, 9), w(3, 1, 8, dtype="u1"), w(3), K=9, N=3, block_size=16)
    yield _one("ms.QGemm", rows, *step, matrix, *signed, w(5, dtype="i4"), *step)
    yield _one("ms.QLinearAdd", rows, *step, rows, *step, *step)
    yield _one("ms.QLinearSigmoid", rows, *step, *step)
    softmax = _one("ms.QLinearSoftmax", rows, *step, *step)
    softmax.graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    yield softmax
    yield _one("ms.QLinearAveragePool", image, *step, *step, kernel_shape=[2, 2])
    yield _one("ms.QLinearConcat", *step, rows, *step, rows, *step, axis=1)
    yield _one("ms.QLinearWhere", x(3, dtype="?"), rows, *step, rows, *step, *step)


def _microsoft():
    mask, past, series = x(1, 3, dtype="i4"), x(1, 2, 1, 2), [_SERIES] * 3
    yield _one("ms.Attention", _SERIES, w(4, 12), w(12), mask, num_heads=2)
    quantised = (x(1, 3, 4, dtype="u1"), w(4, 12, dtype="i1"), w(12), _HALF, _HALF)
    yield _one("ms.QAttention", *quantised, x(1, dtype="i4"), num_heads=2)
    yield _one(
        "ms.MultiHeadAttention", *series, w(12), None, None, past, past, gives=3, num_heads=2
    )
    lengths, counts = (np.int32([3]), np.int32(4)), {"num_heads": 2, "kv_num_heads": 2}
    yield _one("ms.GroupQueryAttention", *series, past, past, *lengths, gives=3, **counts)
    yield _one("ms.RotaryEmbedding", _SERIES, x(1, 3, dtype="i8"), w(5, 1), w(5, 1))
    yield from (_one(f"ms.{name}", _ROWS, w(3)) for name in ("BiasGelu", "FastGelu"))
    yield _one("ms.QuickGelu", _ROWS)
    clipped = {"activation": "Clip", "activation_params": [0.0, 6.0]}
    yield _one("ms.FusedConv", _IMAGE, w(2, 2, 1, 1), w(2), _IMAGE, **clipped)
    yield _one("ms.FusedGemm", _ROWS, w(3, 5), activation="Relu")
    yield _one("ms.FusedMatMul", _SERIES, _SERIES, transB=1, alpha=0.5)
    yield _one("ms.SkipLayerNormalization", _SERIES, _SERIES, w(4), w(4), w(4))
    yield _one("ms.SkipSimplifiedLayerNormalization", _SERIES, _SERIES, w(4))
    tables = (w(5, 4), w(5, 4), w(2, 4), w(4), w(4))
    yield _one("ms.EmbedLayerNormalization", mask, mask, *tables, mask, gives=2)


def _sampling():
    yield _one("GridSample", _IMAGE, x(1, 2, 2, 2), mode="cubic", padding_mode="reflection")
    yield _one("RoiAlign", _IMAGE, x("n", 4), x("n", dtype="i8"), output_height=2, sampling_ratio=0)
    yield _one("DeformConv", _IMAGE, w(2, 2, 2, 2), x(1, 8, 3, 3), w(2), x(1, 4, 3, 3))
    yield _one("Col2Im", x(1, 4, 4), ints(4, 3), ints(2, 2), strides=[2, 1])
    yield _one("AffineGrid", x(1, 2, 3), ints(1, 2, 3, 4), align_corners=1)
    yield _one("MaxUnpool", _SERIES, x(1, 3, 4, dtype="i8"), kernel_shape=[2], strides=[2])
    yield _one("DFT", x(2, "n", 1), _TWO, np.int64(1), onesided=1)
    yield _one("SoftmaxCrossEntropyLoss", _ROWS, x(2, dtype="i8"), w(3), gives=2, ignore_index=0)


def _classical():
    rows, reals = x("n", 3), w(6).tolist()
    tree = {
        "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": reals[:3],
        "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "base_values": [0.5],
    }  # fmt: skip
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": reals[:2]}
    targets, classes = ({f"{to}_{k}": v for k, v in leaves.items()} for to in ("target", "class"))
    yield _one("ml.TreeEnsembleRegressor", rows, n_targets=1, **tree, **targets)
    yield _one(
        "ml.TreeEnsembleClassifier", rows, gives=2, classlabels_int64s=[3, 4], **tree, **classes
    )
    yield _one(
        "ml.TreeEnsemble", rows, n_targets=2, tree_roots=[0], nodes_featureids=[1],
        nodes_truenodeids=[0], nodes_trueleafs=[1], nodes_falsenodeids=[1], nodes_falseleafs=[1],
        nodes_splits=numpy_helper.from_array(w(1)),
        nodes_modes=numpy_helper.from_array(np.uint8([6])),
        membership_values=numpy_helper.from_array(np.float32([1, np.nan])),
        leaf_targetids=[0, 1], leaf_weights=numpy_helper.from_array(w(2)), post_transform=3,
    )  # fmt: skip
    linear = {"coefficients": reals, "intercepts": reals[:2], "post_transform": "PROBIT"}
    yield _one("ml.LinearRegressor", rows, targets=2, **linear)
    yield _one("ml.LinearClassifier", rows, gives=2, classlabels_strings=["a", "b"], **linear)
    machine = {
        "support_vectors": reals,
        "coefficients": reals[:2],
        "rho": [0.5],
        "kernel_params": reals[:3],
    }
    yield _one("ml.SVMRegressor", rows, n_supports=2, kernel_type="POLY", **machine)
    machine |= {
        "vectors_per_class": [1, 1],
        "prob_a": [-1.0],
        "prob_b": [0.0],
        "kernel_type": "RBF",
    }
    yield _one("ml.SVMClassifier", rows, gives=2, classlabels_ints=[0, 1], **machine)
    yield _one("ml.Scaler", rows, offset=reals[:3], scale=reals[3:])
    yield _one("ml.Normalizer", rows, norm="L1")
    yield _one("ml.Binarizer", rows, threshold=0.5)
    yield _one("ml.Imputer", rows, imputed_value_floats=reals[:3], replaced_value_float=1.0)
    yield _one("ml.ArrayFeatureExtractor", rows, ints(2, 0))
    yield _one("ml.FeatureVectorizer", rows, rows, inputdimensions=[2, 4])
    yield _one("ml.OneHotEncoder", rows, cats_int64s=[1, 0], zeros=0)
    yield _one("ml.LabelEncoder", rows, keys_floats=[1.0], values_strings=["a"], default_string="b")


def _text():
    words = x(1, "n", dtype="O")
    yield _one("ml.CategoryMapper", words, cats_strings=["a"], cats_int64s=[4])
    yield _one("Concat", words, words, axis=0)
    yield _one("StringConcat", words, words)
    yield _one("StringSplit", words, gives=2, delimiter="a", maxsplit=1)
    yield _one("StringNormalizer", words, stopwords=["b"], case_change_action="UPPER")
    yield _one("RegexFullMatch", words, pattern="a*")
    yield _one(
        "TfIdfVectorizer", words, mode="TFIDF", min_gram_length=1, max_gram_length=2,
        max_skip_count=1, ngram_counts=[0, 1], ngram_indexes=[1, 0], pool_strings=["a"] * 3,
        weights=[0.5, 2.0],
    )  # fmt: skip
    yield from (_one("Cast", _ROWS, to=to) for to in (8, 16, 17))


def _stored_apart():
    for indices in (ints(1, 4), ints(0, 1, 1, 2).reshape(2, 2)):
        model = _one("Add", _ROWS, w(2))
        values, places = model.graph.initializer.pop(), numpy_helper.from_array(indices)
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, (2, 3)))
        yield model

    model = _one("MatMul", _ROWS, w(3, 5))
    (weights,) = model.graph.initializer
    onnx.external_data_helper.set_external_data(weights, BESIDE, offset=4, length=60)
    weights.ClearField("raw_data")
    yield model

    model = _one("DequantizeLinear", w(2, dtype="u1"), _HALF)
    model.graph.initializer[0].data_type = onnx.TensorProto.INT4
    model.graph.initializer[0].dims[:] = [4]
    yield model


def _parsed(text):
    """An input with a capital letter becomes weights."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 19, "own": 1]> seed {text}')
    for info in [info for info in model.graph.input if info.name[0].isupper()]:
        described = info.type.tensor_type
        shape = [dim.dim_value for dim in described.shape.dim]
        values = w(*shape, dtype=helper.tensor_dtype_to_np_dtype(described.elem_type))
        model.graph.initializer.append(numpy_helper.from_array(values, info.name))
        model.graph.input.remove(info)
    return model


_GRAPHS = (
    """(float[1,2,h,w] x, float[2,2,1,1] F, float[2] C) => (float[1,2,h,w] y)
    <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        p = Pad(x, pads)  c = Conv(p, F)  n = BatchNormalization(c, C, C, C, C)  r = Relu(n)
        m = MaxPool<kernel_shape=[3,3]>(r)  y = Add(m, x) }""",
    """(float[1,2,3,3] x, int8[2,2,2,2] F, float[2] Scales, float S, uint8 Z) => (float[] y) {
        q = QuantizeLinear(x, S, Z)  d = DequantizeLinear(q, S, Z)
        f = DequantizeLinear<axis=0>(F, Scales)  c = Conv(d, f)  r = Relu(c)
        o = QuantizeLinear(r, S, Z)  y = DequantizeLinear(o, S, Z) }""",
    """(float[2,3] x, int8[3,2] W, float S) => (float[2,2] y) {
        q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, W, z)  f = Cast<to=1>(p)
        both = Mul(s, S)  y = Mul(f, both) }""",
    """(float[n,3] x, float[3] G, float E) => (float[n,3] y) <float two = {2}, int64[1] a = {-1}> {
        m = ReduceMean(x, a)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, a)  e = Add(v, E)
        s = Sqrt(e)  z = Div(d, s)  y = Mul(z, G) }""",
    """(float[3] x) => (float[3] y) <float r = {1.4142135}, float one = {1}, float half = {0.5}> {
        d = Div(x, r)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half) }""",
    """(float[1,2,n,4] q, float[1,1,1,n] mask, float S) => (float[1,2,n,4] y) {
        k = Transpose<perm=[0,1,3,2]>(q)  p = MatMul(q, k)  s = Div(p, S)  m = Add(s, mask)
        a = Softmax(m)  y = MatMul(a, q) }""",
    """(float[n,m] x) => (float[k] y) <int64 zero = {0}, int64[1] rest = {-1}, int64 two = {2}> {
        s = Shape(x)  n = Gather(s, zero)  h = Div(n, two)  k = Max(h, two)  u = Unsqueeze(n, rest)
        t = Concat<axis=0>(rest, u)  r = Reshape(x, t)  i = Range(zero, k, two)
        y = Gather(r, i) }""",
    """(bool c, float[3] x) => (float[n] y) { y = If(c) <
        then_branch = a () => (float[3] t) { t = Neg(x) },
        else_branch = b () => (float[6] e) { e = Concat<axis=0>(x, x) }> }""",
    """(float[3] x) => (float[3] y) { m = ReduceMax(x)  c = Cast<to=9>(m)  y = If(c) <
        then_branch = a () => (float[3] t) { t = Neg(x) },
        else_branch = b () => (float[3] e) { e = Identity(x) }> }""",
    """(int64 n, bool c, float[3] x) => (float[3] y, float[n,3] all) { y, all = Loop(n, c, x) <
        body = b (int64 i, bool go, float[3] v) => (bool on, float[3] w, float[3] each) {
            on = Identity(go)  w = Add(v, x)  each = Neg(v) }> }""",
    """(float[3] x) => (float[3] y) <int64 n = {3}> { y = Loop(n, , x) <
        body = b (int64 i, bool go, float[3] v) => (bool go, float[3] w) { w = Add(v, x) }> }""",
    """(float[3] x, float[2,3] rows) => (float[3] y, float[2,3] all) { y, all = Scan(x, rows) <
        num_scan_inputs = 1, scan_input_directions = [1],
        body = b (float[3] v, float[3] r) => (float[3] w, float[3] w) { w = Add(v, r) }> }""",
    """(float[2,3] x) => (float[n] y, int64 n, float[1,3] last) <int64 at = {1}> {
        s = SplitToSequence(x)  last = SequenceAt(s, at)  more = SequenceInsert(s, last)
        fewer = SequenceErase(more, at)  n = SequenceLength(fewer)
        y = ConcatFromSequence<axis=0>(fewer) }""",
    """(float[3] x) => (float[n] y) <int64 n = {2}> { none = SequenceEmpty()  s = Loop(n, , none) <
        body = b (int64 i, bool go, seq(float[3]) v) => (bool go, seq(float[3]) w) {
            w = SequenceInsert(v, x) }>
        y = ConcatFromSequence<axis=0>(s) }""",
    """(float[3] x) => (float[3] y, bool has) {
        o = Optional(x)  has = OptionalHasElement(o)  y = OptionalGetElement(o) }""",
    """(float[3] x) => (float[3] y) { y = own.Outer<slope=0.5>(x) }
    <domain: "own", opset_import: ["own": 1]> Outer <slope> (a) => (b) {
        b = own.Inner<alpha: float = @slope>(a) }
    <domain: "own", opset_import: ["": 19]> Inner <alpha> (a) => (b) {
        b = LeakyRelu<alpha: float = @alpha>(a) }""",
)
