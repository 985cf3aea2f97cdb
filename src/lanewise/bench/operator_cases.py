"""The cases of the operator suite: their data, their right results, and their form in each peer."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import lanewise as lw
from lanewise.arena.activations import activations
from lanewise.base.memory import aligned_zeros
from lanewise.bench.race import Work
from lanewise.formats.tflite.assembler import Assembler
from lanewise.graph import NDArray

ACTIVATION_SIZES = (3_840, 49_920, 4_194_304)
_SOFTMAX_SHAPES = ((1, 1000), (1536, 128), (128, 1024), (8, 32000), (8732, 21), (65536, 2))
_OTHER_SOFTMAX_SHAPES = ((1, 1000), (128, 1024))
_GEMV_SHAPES = ((21, 17), (32, 59), (397, 234), (512, 512), (4096, 4096))
#: The number of parts and then the shape, for each axis.
_SPLITS = (
    (0, (
        (5, 20), (262144, 1000000), (1, 100000), (5, 100000), (5, 250000), (5, 500000),
        (5, 1000000), (10, 4194304), (2, 4194304), (100, 10240), (32768, 1048576),
        (1024, 10247, 10), (1024, 100000, 10), (512, 1024, 256), (20, 100000, 5), (2, 7, 524288),
        (100, 4096, 512),
    )),
    (1, (
        (1024, 15, 10240), (1024, 10, 100000), (512, 1024, 2563), (20, 100000, 52), (2, 3, 524288),
        (100, 4096, 512),
    )),
)  # fmt: skip
_SOFTMAX_SCALE, _SOFTMAX_ZERO_POINT = 0.176080093, 121

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class OnnxNode:
    """It reads the last node's result, or at first the input, and then `operands`."""

    operator: str
    #: None stands for the input. Float64 stands for the type of the input.
    operands: tuple[NDArray | None, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""


@dataclass(frozen=True)
class Case:
    """`function(*before, x, *after, **options)`. In a peer's model all but `x` is constant."""

    function: Callable[..., Any]
    x: NDArray
    #: The right results, in any type.
    expected: Callable[[], Sequence[NDArray]]
    work: Work
    peers: tuple[str, ...]
    before: tuple[Any, ...] = ()
    after: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    onnx: tuple[OnnxNode, ...] = ()
    #: Makes the .tflite file, which is otherwise saved from a trace.
    tflite: Callable[[], bytes] | None = None
    #: NumPy's fastest form. It is given an array that it may use for the result.
    numpy: Callable[[NDArray], Any] | None = None
    #: Whether the function is called as it is, and not prepared.
    is_eager: bool = False

    def __call__(self, x: Any) -> Any:
        return self.function(*self.before, x, *self.after, **self.options)


def aligned(array: NDArray) -> NDArray:
    """A copy on a cache line's boundary, as the buffers are that the peers make for themselves."""
    copy = aligned_zeros(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _uniform(low: float, high: float, shape: Shape, dtype: str = "float32") -> NDArray:
    random = np.random.default_rng(shape)
    return aligned((random.random(shape, np.float32) * (high - low) + low).astype(dtype))


def _map_work(x: NDArray) -> Work:
    return Work(x.size, 2 * x.nbytes)


def _over_one_plus_exp(numerator: Any, x: NDArray, y: Any) -> Any:
    y = np.negative(x, out=y)
    return np.divide(numerator, np.add(np.exp(y, out=y), 1, out=y), out=y)


def _sloped(x: NDArray, slope: Any, y: Any) -> Any:
    """For slopes up to 1."""
    return np.maximum(x, np.multiply(x, slope, out=y), out=y)


_SIX = (np.array(0.0), np.array(6.0))
#: NumPy's form of each of the core activations, as `(x, out)`, and then ONNX's.
_CORE: dict[str, tuple[Callable[..., Any], tuple[OnnxNode, ...]]] = {
    "relu": (lambda x, y: np.maximum(x, 0, out=y), (OnnxNode("Relu"),)),
    "relu6": (lambda x, y: x.clip(0, 6, out=y), (OnnxNode("Clip", _SIX),)),
    "relu_clipped": (lambda x, y: x.clip(0, 6, out=y), (OnnxNode("Clip", _SIX),)),
    "leaky_relu": (lambda x, y: _sloped(x, 0.01, y), (OnnxNode("LeakyRelu", (), {"alpha": 0.01}),)),
    "sigmoid": (partial(_over_one_plus_exp, 1), (OnnxNode("Sigmoid"),)),
    "tanh": (np.tanh, (OnnxNode("Tanh"),)),
    "swish": (
        lambda x, y: _over_one_plus_exp(x, x, y),
        (OnnxNode("Sigmoid"), OnnxNode("Mul", (None,))),
    ),
    "log": (np.log, (OnnxNode("Log"),)),
    "exp": (np.exp, (OnnxNode("Exp"),)),
    "floor": (np.floor, (OnnxNode("Floor"),)),
    "rsqrt": (
        lambda x, y: np.reciprocal(np.sqrt(x, out=y), out=y),
        (OnnxNode("Sqrt"), OnnxNode("Reciprocal")),
    ),
}
CORE_ACTIVATIONS = (*_CORE, "prelu")
_ACTIVATION_PEERS = ("litert", "litert-builtin", "onnxruntime", "numpy", "copy")


def other_functions() -> list[str]:
    """The names of the registered elementwise functions beyond the core ones."""
    return [name for name in activations() if name not in CORE_ACTIVATIONS]


def activation(name: str, shape: Shape, dtype: str = "float32") -> Case:
    if name == "prelu":
        return _prelu(shape, dtype)
    registered = activations()[name]
    parameters = registered.samples[0].values()
    form, onnx = _CORE.get(name, (lambda x, _: registered.function.definition(x, *parameters), ()))
    x = _uniform(1e-3 if registered.is_positive else -5, 5, shape, dtype)
    return Case(
        # A prepared method would look at its object in every run.
        getattr(lw, name) if name in _CORE else lambda x, out=None: registered.call(x, out=out),
        *(x, lambda: [form(x.astype(np.float64), None)], _map_work(x), _ACTIVATION_PEERS),
        onnx=onnx,
        numpy=partial(form, x),
    )


def _prelu(shape: Shape, dtype: str) -> Case:
    if len(shape) == 1:
        channels = math.gcd(shape[0], 16)
        shape = (1, channels, shape[0] // channels)
    x, alpha = _uniform(-5, 5, shape, dtype), _uniform(0, 1, shape[1:2], dtype)
    slopes = alpha.reshape(-1, *[1] * (len(shape) - 2))
    return Case(
        *(lw.prelu, x, lambda: [np.where(x > 0, x, x * slopes)], _map_work(x), _ACTIVATION_PEERS),
        after=(alpha,),
        onnx=(OnnxNode("PRelu", (slopes,)),),
        numpy=partial(_sloped, x, slopes),
    )


def softmax(shape: Shape, dtype: str = "float32", axis: int = -1) -> Case:
    def shares(logits: NDArray) -> NDArray:
        weights = np.exp(logits - logits.max(axis, keepdims=True))
        return np.asarray(weights / weights.sum(axis, keepdims=True))

    peers = ("litert", "onnxruntime", "copy")
    if np.dtype(dtype).kind == "f":
        x = _uniform(-5, 5, shape, dtype)
        return Case(
            *(lw.softmax, x, lambda: [shares(x.astype(np.float64))], _map_work(x), peers),
            options={"axis": axis},
            onnx=(OnnxNode("Softmax", (), {"axis": axis}),),
        )

    lowest, scale = int(np.iinfo(dtype).min), _SOFTMAX_SCALE
    x, zero = _uniform(lowest, lowest + 256, shape, dtype), lowest + _SOFTMAX_ZERO_POINT
    of_input = np.array(scale, "f"), np.array(zero, dtype)
    grid = (*of_input, np.array(1 / 256, "f"), np.array(lowest, dtype))
    return Case(
        lw.softmax,
        x,
        lambda: [np.minimum(np.rint(256 * shares(scale * x)), 255) + lowest],
        *(_map_work(x), peers),
        options={"axis": axis, "quant": lw.Quant(scale, zero)},
        onnx=(OnnxNode("QLinearSoftmax", grid, {"axis": axis, "opset": 13}, "com.microsoft"),),
    )


def gemv(m: int, k: int, trans: bool = False, bias: bool = False, relu: bool = False) -> Case:
    a, x = _uniform(-1, 1, (k, m) if trans else (m, k)), _uniform(-1, 1, (k,))
    b = _uniform(-1, 1, (m, 1))[:, 0] if bias else None
    matrix = a.T if trans else a

    def finished(y: NDArray) -> NDArray:
        y = y if b is None else np.add(y, b, out=y)
        return np.maximum(y, 0, out=y) if relu else y

    product = partial(matrix.dot, x)
    return Case(
        lw.gemv,
        x,
        lambda: [finished(matrix @ x.astype(np.float64))],
        Work(a.size, 4 * (a.size + k + m + m * bias), 2 * a.size),
        ("numpy", "litert"),
        before=(a,),
        options={"bias": b, "trans": trans, "relu": relu},
        numpy=(lambda y: finished(product(y))) if bias or relu else product,
    )


def split_v(parts: int, shape: Shape, axis: int = 0, copy: bool = True) -> Case:
    """The parts' sizes are random, positive and seeded."""
    if not -len(shape) <= axis < len(shape) or parts > shape[axis]:
        raise lw.ArgumentError(f"shape {shape} has no {parts} parts along axis {axis}")
    x, length = _uniform(-1, 1, shape), shape[axis]
    cuts = np.sort(np.random.default_rng(parts).choice(length - 1, parts - 1, replace=False)) + 1
    sizes = np.diff(cuts, prepend=0, append=length)
    views = partial(np.split, x, cuts.tolist(), axis)
    return Case(
        lw.split_v,
        x,
        views,
        _map_work(x) if copy else Work(),
        ("litert", "onnxruntime", "tensorflow", "copy") if copy else ("numpy",),
        after=(sizes.tolist(),),
        options={"axis": axis, "copy": copy},
        onnx=(OnnxNode("Split", (sizes.astype(np.int64),), {"axis": axis}),) if copy else (),
        tflite=lambda: _split_file(x, views(), sizes, axis),
        numpy=None if copy else lambda _: views(),
        is_eager=not copy,
    )


def _split_file(x: NDArray, parts: Sequence[NDArray], sizes: NDArray, axis: int) -> bytes:
    """Tracing would also compile the model, which takes minutes with this many outputs."""
    model = Assembler()
    main = model.subgraph()
    whole, *results = (main.tensor(each.shape, each.dtype) for each in (x, *parts))
    operands = [whole, *(main.constant(np.array(each, np.int32)) for each in (sizes, axis))]
    main.operator("SPLIT_V", operands, results, num_splits=len(parts))
    main.connect([whole], results)
    return model.to_bytes()


_SMALL_CALLS: dict[str, Callable[[], Case]] = {
    **{name: partial(activation, name, (16,)) for name in CORE_ACTIVATIONS},
    "softmax": partial(softmax, (16,)),
    "gemv": partial(gemv, 4, 4),
    "add": lambda: _sum(_uniform(-1, 1, (16,)), _uniform(0, 1, (16,))),
    "add a number": lambda: _sum(_uniform(-1, 1, (16,)), 0.5),
}


def small_call(name: str) -> Case:
    """The cost of a call itself, with default options, beside that of NumPy's cheapest ufunc."""
    return replace(_SMALL_CALLS[name](), options={}, peers=("ufunc",), work=Work(), is_eager=True)


def _sum(x: NDArray, y: Any) -> Case:
    return Case(lw.add, x, lambda: [x.astype(np.float64) + y], _map_work(x), (), after=(y,))


def fused_mish(size: int) -> Case:
    def in_numpy(x: NDArray, y: Any) -> Any:
        y = np.exp(x, out=y)
        return np.multiply(x, np.tanh(np.log(np.add(y, 1, out=y), out=y), out=y), out=y)

    x = _uniform(-5, 5, (size,))
    return Case(
        lw.jit(lambda x: x * lw.tanh(lw.log(1 + lw.exp(x)))),
        *(x, lambda: [in_numpy(x.astype(np.float64), None)], _map_work(x), ("numpy",)),
        options={"out": aligned(x)},
        numpy=partial(in_numpy, x),
        is_eager=True,
    )


def shape_name(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def suite() -> Iterator[tuple[str, str, Callable[[], Case]]]:
    """Each case's group, its name, and how to make it."""
    for name, size in itertools.product(CORE_ACTIVATIONS, ACTIVATION_SIZES):
        yield "activations", f"{name} {size}", partial(activation, name, (size,))
    for name, size in itertools.product(other_functions(), ACTIVATION_SIZES[1:2]):
        yield "other functions", f"{name} {size}", partial(activation, name, (size,))
    for dtype in ("float32", "float16", "uint8"):
        for shape in _SOFTMAX_SHAPES if dtype == "float32" else _OTHER_SOFTMAX_SHAPES:
            yield "softmax", f"{dtype} {shape_name(shape)}", partial(softmax, shape, dtype)
    for m, k in _GEMV_SHAPES:
        yield "gemv", f"{m}x{k}", partial(gemv, m, k)
        yield "gemv", f"{m}x{k} transposed", partial(gemv, m, k, trans=True)
    for group, copy in (("split_v copies", True), ("split_v views", False)):
        for axis, cases in _SPLITS:
            for parts, *sizes in cases:
                name = f"{shape_name(sizes)} axis {axis} in {parts}"
                yield group, name, partial(split_v, parts, tuple(sizes), axis, copy)
    for name in _SMALL_CALLS:
        yield "eager calls", f"{name} 16", partial(small_call, name)
    yield "jit", "mish 1000000", partial(fused_mish, 1_000_000)
