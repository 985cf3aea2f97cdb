"""Elementwise operators that the format has."""

from lanewise.base.errors import UnsupportedError
from lanewise.exporting.tflite.subgraph import Subgraph, Writer
from lanewise.graph import Node
from lanewise.graph.tensor import BOOL
from lanewise.ops.arithmetic import Where
from lanewise.ops.casts import Cast
from lanewise.ops.elementwise import Function

_BUILTINS = {
    "absolute": "ABS", "add": "ADD", "atan2": "ATAN2", "ceil": "CEIL", "cos": "COS",
    "divide": "DIV", "equal": "EQUAL", "exp": "EXP", "floor": "FLOOR", "floor_divide": "FLOOR_DIV",
    "gelu": "GELU", "greater": "GREATER", "greater_equal": "GREATER_EQUAL",
    "hard_swish": "HARD_SWISH", "less": "LESS", "less_equal": "LESS_EQUAL", "log": "LOG",
    "maximum": "MAXIMUM", "minimum": "MINIMUM", "multiply": "MUL", "negative": "NEG",
    "not_equal": "NOT_EQUAL", "power": "POW", "relu": "RELU", "relu6": "RELU6",
    "remainder": "FLOOR_MOD", "round_even": "ROUND", "rsqrt": "RSQRT", "sigmoid": "LOGISTIC",
    "sign": "SIGN", "sin": "SIN", "sqrt": "SQRT", "square": "SQUARE",
    "squared_difference": "SQUARED_DIFFERENCE", "subtract": "SUB", "tanh": "TANH",
}  # fmt: skip
_ON_BOOLS = {"bitwise_and": "LOGICAL_AND", "bitwise_or": "LOGICAL_OR", "bitwise_not": "LOGICAL_NOT"}
_ON_INTEGERS = {"bitwise_xor": "BITWISE_XOR"}


def _function(subgraph: Subgraph, op: Function, node: Node) -> object:
    x, *others = node.inputs
    if op.name == "leaky_relu":
        alpha = others[0].data
        if alpha is not None and alpha.size == 1 and alpha.ndim <= x.rank:
            return subgraph.write("LEAKY_RELU", [x], node.output, alpha=alpha.item())
        return subgraph.write("PRELU", node.inputs, node.output)
    if op.name == "elu":  # Any other alpha than 1 has been spelled out.
        return subgraph.write("ELU", [x], node.output)
    if op.name == "gelu_tanh":
        return subgraph.write("GELU", [x], node.output, approximate=True)
    known = _BUILTINS | (_ON_BOOLS if x.dtype == BOOL else _ON_INTEGERS)
    if op.name not in known:
        raise UnsupportedError(f"of {x.dtype}")
    return subgraph.write(known[op.name], node.inputs, node.output)


WRITERS: dict[type, Writer] = {
    Function: _function,
    Where: lambda subgraph, _, node: subgraph.write("SELECT_V2", node.inputs, node.output),
    Cast: lambda subgraph, _, node: subgraph.write("CAST", node.inputs, node.output),
}
