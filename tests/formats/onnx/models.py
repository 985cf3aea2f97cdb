"""Small .onnx models for tests, and ONNX Runtime as the judge of their results."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import lanewise as lw
from lanewise.bench import peers
from tests.support import assert_close, rng


def floats(*shape, low=-1.0, high=1.0):
    return rng.uniform(low, high, shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return rng.integers(low, high, shape, dtype, endpoint=True)


class Fed(NamedTuple):
    """An operand that is an input of the model. Other operands are its constants."""

    array: np.ndarray


def one_node(operator, *operands, version=21, outputs=("y",), **attributes):
    """The model's bytes and its inputs. The first operand is fed, unless it is a packed table.
    None is left out."""
    domain, _, name = operator.rpartition(".")
    is_table = name == "GatherBlockQuantized"
    given = [operands[0] if is_table else Fed(np.asarray(operands[0])), *operands[1:]]
    names = ["" if x is None else f"x{at}" for at, x in enumerate(given)]
    feeds = {n: np.asarray(x.array) for n, x in zip(names, given, strict=True) if type(x) is Fed}
    constants = [
        numpy_helper.from_array(np.asarray(x), n)
        for n, x in zip(names, given, strict=True)
        if n and n not in feeds
    ]
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for n, x in feeds.items()
    ]
    node = helper.make_node(name, names, outputs, domain=domain, **attributes)
    results = [onnx.ValueInfoProto(name=n) for n in outputs if n]
    graph = helper.make_graph([node], "test", inputs, results, constants)
    opsets = [helper.make_opsetid(*entry) for entry in {domain: 1, "": version}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def parsed(text, opset=18, **constants):
    """A model in ONNX's own text syntax, with `constants` as its weights."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    model = onnx.parser.parse_model(header + text)
    arrays = (numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    model.graph.initializer.extend(arrays)
    return model


def from_text(text, opset=18, **constants):
    return parsed(text, opset, **constants).SerializeToString()


def unoptimised_session(data):
    """ONNX Runtime running each node as the file has it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def check_with_peer(data, *feeds, tolerance=1e-5, steps=0, **settings):
    """Holds the model to ONNX Runtime on each set of inputs. 8-bit results may be `steps` off."""
    model = lw.load(data, **{"fallback": False, "threads": 1, **settings})
    for inputs in feeds:
        expected = peers.results("onnxruntime", data, inputs)
        for ours, theirs in zip(model.run(inputs).values(), expected, strict=True):
            if steps and ours.dtype.itemsize == 1:
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                assert abs(ours.astype(int) - theirs).max() <= steps
            else:
                assert_close(ours, theirs, tolerance)
    return model
