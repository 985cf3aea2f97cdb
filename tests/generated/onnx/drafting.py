"""A model that is being written, in the spelling of whichever opset it has."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partialmethod
from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.generated.onnx.avoided import reason_to_avoid
from tests.generated.onnx.values import FINITE, drawn

BOOL, I32, I64, F16, F32 = map(np.dtype, ["bool", "int32", "int64", "float16", "float32"])
#: The values that an open size takes besides its usual ones.
_SMALL_SIZES = (0, 1, 1, 2, 2, 3, 5)
_RUNS_IF_OPEN = 4
#: What these make of sizes is no longer a size.
_FILLING = {"ConstantOfShape", "Expand", "If", "Loop", "Range", "Tile"}


class UnsuitableError(Exception):
    """The opset lacks what a motif needs, or the runtime is no judge of it."""


@dataclass(frozen=True)
class Value:
    """A tensor of a draft. Python's operators add nodes."""

    draft: "Draft"
    name: str
    dtype: np.dtype
    #: The channels of an image, or the width of a sequence's tokens.
    features: int | None = None
    #: Whether it is arithmetic on shapes.
    is_size: bool = False

    def having(self, features):
        return replace(self, features=features)

    def cast(self, dtype):
        return self.draft("Cast", self, to=code_of(dtype), dtype=dtype)

    def _applied(self, operator, *others):
        return self.draft(operator, self, *others)

    def _reflected(self, operator, other):
        return self.draft(operator, other, self)

    __add__, __radd__ = partialmethod(_applied, "Add"), partialmethod(_reflected, "Add")
    __sub__, __rsub__ = partialmethod(_applied, "Sub"), partialmethod(_reflected, "Sub")
    __mul__, __rmul__ = partialmethod(_applied, "Mul"), partialmethod(_reflected, "Mul")
    __truediv__, __pow__ = partialmethod(_applied, "Div"), partialmethod(_applied, "Pow")
    __lt__, __gt__ = partialmethod(_applied, "Less"), partialmethod(_applied, "Greater")
    __matmul__, __invert__ = partialmethod(_applied, "MatMul"), partialmethod(_applied, "Not")


class Draft:
    def __init__(self, rng, opset, palette, dtype, is_open):
        self.rng, self.opset, self.palette = rng, opset, palette
        #: The type of the activations and weights.
        self.dtype = dtype
        #: Whether the values so far are. A motif that may make a NaN clears it.
        self.is_finite = palette in FINITE
        #: The inputs of each run.
        self.feeds = [{} for _ in range(_RUNS_IF_OPEN if is_open else 2)]
        #: The floats that depend on data, or that a runtime may round in its own way.
        self.floats = {}
        self.motifs = []
        self._is_open, self._sizes = is_open, {}
        self._is_off_pattern, self._is_pruned = (
            self.chance(0.15),
            self.is_finite and self.chance(0.2),
        )
        self._nodes, self._inner, self._inputs, self._constants = [], [], [], []
        self._names = (f"t{number}" for number in count())

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one_of(self, motifs, *operands):
        """What a random one of `motifs` makes of `operands`."""
        motif = self.pick(*motifs)
        self.motifs.append(motif)
        return motif(self, *operands)

    def size(self, *usual):
        """A number, or the name of an open size that is also run at 0, 1 and 2."""
        if not (self._is_open and self.chance(0.8)):
            return self.pick(*usual) if self.chance(0.9) else self.pick(1, 2)
        name = f"n{len(self._sizes)}"
        others = (self.pick(*(_SMALL_SIZES if self.chance() else usual)) for _ in self.feeds[1:])
        self._sizes[name] = [self.pick(*usual), *others]
        return name

    def input(self, *shape, dtype=None, values=None, features=None):
        """`values` makes an array of a given shape. By default it comes from the palette."""
        x = self._value(self.dtype if dtype is None else dtype, features)
        self._inputs.append(_declared(x, shape))
        for run, feeds in enumerate(self.feeds):
            sizes = tuple(self._sizes[n][run] if isinstance(n, str) else n for n in shape)
            array = values(sizes) if values else drawn(self.rng, self.palette, sizes, x.dtype)
            feeds[x.name] = np.asarray(array).astype(x.dtype)
        return x

    def constant(self, array, dtype=None):
        """An initializer, or now and then a node, as exporters write them."""
        array, name = np.asarray(array, dtype), next(self._names)
        tensor = numpy_helper.from_array(array, name)
        if self.opset >= 9 and array.size < 8 and self.chance(0.3):
            self._nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            self._constants.append(tensor)
        return Value(self, name, array.dtype, is_size=True)

    def weights(self, *shape, fan_in=1):
        """In a pruned model most are zero, or whole channels are."""
        x = self.rng.standard_normal(shape) / fan_in**0.5
        if self._is_pruned and self.is_finite and fan_in > 1:
            axis = self.pick(None, 0, 1)
            kept = [n if axis in (None, at) else 1 for at, n in enumerate(shape)]
            x *= self.rng.random(kept) < (0.15 if axis is None else 0.6)
        return x.astype(self.dtype)

    def scales(self, *shape):
        return self.rng.uniform(0.5, 2, shape).astype(self.dtype)

    def has(self, operator, parameter=None):
        schema = schema_of(operator, self.opset)
        if schema is None or parameter is None:
            return schema is not None
        return parameter in schema.attributes or parameter in (x.name for x in schema.inputs)

    def __call__(self, operator, *operands, dtype=None, **named):
        """Adds a node. A keyword becomes an attribute or an input, whichever the opset wants.

        A Python number takes the type of the last tensor, and a list is int64. `dtype` is that of
        the result where its schema doesn't fix it, or a list for several results.
        """
        named = {key: x for key, x in named.items() if x is not None}
        if not all(self.has(operator, key) for key in (None, *named)):
            raise UnsuitableError(f"opset {self.opset} has no such {operator}")
        schema = schema_of(operator, self.opset)
        attributes = {key: x for key, x in named.items() if key in schema.attributes}
        if any(isinstance(x, Value) for x in attributes.values()):
            raise UnsuitableError(f"opset {self.opset} can't compute an attribute of {operator}")
        later = (x.name for x in schema.inputs[len(operands) :])
        given = [*operands, *(None if key in attributes else named.get(key) for key in later)]
        while given and given[-1] is None:
            given.pop()
        like = next((x.dtype for x in operands[::-1] if isinstance(x, Value)), BOOL)
        inputs = [self._operand(x, self.dtype if like == BOOL else like) for x in given]
        present = [x for x in inputs if x]
        types = dtype if isinstance(dtype, list) else [dtype or _result_type(schema, inputs)]
        if reason := reason_to_avoid(self, operator, present[0].dtype, named):
            raise UnsuitableError(reason)
        features = next((x.features for x in present if x.features), None)
        is_size = operator in ("Shape", "Size") or (
            operator not in _FILLING and all(x.is_size for x in present)
        )
        results = [self._value(x, features, is_size) for x in types]
        names = ([x.name if x else "" for x in side] for side in (inputs, results))
        self._nodes.append(helper.make_node(operator, *names, **attributes))
        # A list can't be an output, and the runtime's ranges of floats drift.
        if "Sequence" not in operator and operator not in ("Loop", "Range"):
            self._inner += results
        return results if isinstance(dtype, list) else results[0]

    def dim(self, x, axis):
        """A size as a scalar, the way PyTorch reads it."""
        return self("Gather", self("Shape", x), np.int64(axis))

    def shape(self, *sizes):
        """A vector of numbers and scalars."""
        parts = [[n] if isinstance(n, int) else self("Unsqueeze", n, axes=[0]) for n in sizes]
        return self("Concat", *parts, axis=0)

    def subgraph(self, build, *inputs):
        """The graph of `build(*values)`. Each of `inputs` is a type and a shape, or None."""
        values = [self._value(dtype) for dtype, _ in inputs]
        with self._own_nodes() as nodes:
            results = [self("Identity", x) for x in build(*values)]
        declared = [_declared(x, shape) for x, (_, shape) in zip(values, inputs, strict=True)]
        return helper.make_graph(nodes, next(self._names), declared, [*map(_declared, results)])

    def model(self, results):
        if self._is_off_pattern and self._inner:  # A pattern's inner tensor has another use.
            results = [*results, self.pick(*self._inner)]
        outputs = [*{x.name: _declared(x) for x in results}.values()]
        graph = helper.make_graph(self._nodes, "generated", self._inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    @contextmanager
    def _own_nodes(self):
        outer, self._nodes, self._inner = (self._nodes, self._inner), [], []
        yield self._nodes
        self._nodes, self._inner = outer

    def _operand(self, x, like):
        if x is None or isinstance(x, Value):
            return x
        if self._is_off_pattern and type(x) is float and abs(x) < 10 and self.chance(0.2):
            x *= self.pick(1.01, 2)  # Nearly a pattern that a pass looks for.
        is_typed = isinstance(x, np.ndarray | np.generic)
        return self.constant(x, None if is_typed else I64 if isinstance(x, list) else like)

    def _value(self, dtype, features=None, is_size=False):
        x = Value(self, next(self._names), np.dtype(dtype), features, is_size)
        if x.dtype.kind == "f" and not is_size:
            self.floats[x.name] = x.dtype
        return x


@cache
def schema_of(operator, opset):
    try:
        schema = onnx.defs.get_schema(operator, opset)
    except onnx.defs.SchemaError:
        return None
    return None if schema.deprecated else schema


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _result_type(schema, inputs):
    output = schema.outputs[0]
    for only in (BOOL, I64):
        if output.types == {f"tensor({only})"}:
            return only
    alike = (
        x for x, formal in zip(inputs, schema.inputs, strict=False) if formal.types == output.types
    )
    return next(alike, inputs[0]).dtype


def _declared(x, shape=None):
    return helper.make_tensor_value_info(x.name, code_of(x.dtype), shape)
