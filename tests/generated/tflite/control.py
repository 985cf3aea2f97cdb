"""Branches and loops that data decide."""

import numpy as np

from tests.generated.tflite.files import Function, exact
from tests.generated.tflite.layers import project
from tests.generated.tflite.motifs import motif, need, sizes_of


def _function(body, *operands):
    parameters = [exact(x.runs) for x in operands]
    return Function(parameters, body(*parameters))


def _smooth(net, x):
    """A subgraph is judged as a whole, so it must be well conditioned throughout."""
    match net.pick("tanh", "affine", "dense", "grow"):
        case "tanh":
            return net("TANH", x)
        case "dense" if x.shape[-1] > 0 and x.rank > 1 and net.scheme != "dynamic":
            return project(net, x, x.shape[-1], keep_num_dims=True)
        case "grow":
            return net("CONCATENATION", x, net("NEG", x), axis=0)
    return net("ADD", net("MUL", x, 0.75), 0.5)


def _need_plain(x):
    need(not x.quant and not x.ever(lambda run: ~(abs(run) < 100)))


@motif(weight=4)
def branch(net, x):
    _need_plain(x)
    if isinstance(rows := sizes_of(net, x)[0], int):
        rows = net.given(np.int32(run % 3) for run in net.rng.permutation(3)[: net.runs])
    arms = {
        f"{arm}_subgraph_index": _function(lambda x: [_smooth(net, x)], x)
        for arm in ("then", "else")
    }
    return net("IF", net("GREATER", rows, net.pick(0, 1)), x, types=["float32"], **arms)


@motif(ranks=[2, 3])
def branch_of_two_ranks(net, x):
    _need_plain(x)
    flag = net.given([net.chance()] * net.runs)
    arms = {
        "then_subgraph_index": _function(lambda x: [net("SUM", x, [0])], x),
        "else_subgraph_index": _function(lambda x: [net("TANH", x)], x),
    }
    return net("IF", flag, x, types=["float32"], **arms)


@motif(weight=3)
def loop(net, x):
    _need_plain(x)
    trips = net.given(np.int32(net.size(0, 3)) for _ in range(net.runs))
    return _repeat(net, trips, lambda _, x: [_smooth(net, x)], x)[0]


@motif(ranks=[2, 3], weight=2)
def scan(net, x):
    """Goes through the rows, and writes each result into its place."""
    _need_plain(x)
    need(x.least(0) > 0 and all(len(run) < 9 for run in x.runs))

    def body(at, x, results):
        row = net("TANH", net("GATHER", x, net("RESHAPE", at, [1])))
        place = net("PACK", at, *[0] * (x.rank - 1), values_count=x.rank)
        return [x, net("DYNAMIC_UPDATE_SLICE", results, row, place)]

    rows = sizes_of(net, x)[0]
    return _repeat(
        net, net.constant(rows) if isinstance(rows, int) else rows, body, x, net("ZEROS_LIKE", x)
    )[1]


def _repeat(net, trips, body, *carried):
    operands = [net.constant(0), trips, *carried]
    goes_on = _function(lambda at, end, *_: [net("LESS", at, end)], *operands)
    trip = _function(lambda at, end, *rest: [net("ADD", at, 1), end, *body(at, *rest)], *operands)
    options = {"cond_subgraph_index": goes_on, "body_subgraph_index": trip}
    return net("WHILE", *operands, types=[x.dtype for x in operands], **options)[2:]
