"""One operator, raced with every contender called its fastest way."""

import ctypes
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.bench import peers
from lanewise.bench.agreement import float_rule
from lanewise.bench.operator_cases import Case, aligned
from lanewise.bench.race import OURS, Conditions, Contender, Race, run_race
from lanewise.graph import NDArray
from lanewise.graph.nodes import as_sequence
from lanewise.lang.host import WEBGPU

#: The peers that only operators have. A copy of the input is the floor, and no rival. A ufunc
#: that negates the input is the measure of a call's cost.
OPERATOR_PEERS = ("numpy", "tensorflow", "copy", "ufunc")
_SECONDS = 0.3
_OPENBLAS_PREFIXES = (("scipy_openblas", "64_"), ("scipy_openblas", ""), ("openblas", ""))

#: A contender's call, and the results of one.
Entry = tuple[Callable[[], object], Sequence[NDArray]]


def race_operator(group: str, name: str, case: Case, conditions: Conditions) -> Race:
    with ExitStack() as stack:
        stack.enter_context(lw.configure(**conditions.settings))
        stack.enter_context(_blas_threads(conditions.threads))
        is_on_gpu = conditions.target == WEBGPU.name
        call, results = _on_gpu(case) if is_on_gpu else _ours(case)
        expected = case.expected() if conditions.check else None
        contenders = {OURS: Contender(call, _objection(results, expected))}
        model_file = cache(case.tflite or (lambda: lw.trace(case, case.x).source.stored()[0]))
        for peer in case.peers if conditions.against is None else conditions.against:
            if peer == "copy":
                contenders[peer] = Contender(
                    (_gpu_copy if is_on_gpu else _plain_copy)(case.x), rival=False
                )
                continue
            if peer == "ufunc":
                contenders[peer] = Contender(partial(np.negative, case.x))
                continue
            try:
                if entry := _peer(peer, case, results, model_file, conditions.threads):
                    contenders[peer] = Contender(entry[0], _objection(entry[1], expected))
            except (peers.PeerError, lw.UnsupportedError) as error:
                contenders[peer] = Contender(None, str(error))
        return run_race(name, group, contenders, conditions, case.work, _SECONDS)


def _plain_copy(x: NDArray) -> Callable[[], object]:
    """Between memory views, whose call is cheaper than NumPy's."""
    source, destination = (array.reshape(-1).view("B").data for array in (x, aligned(x)))
    return partial(destination.__setitem__, slice(None), source)


def _listed(results: Any) -> Sequence[NDArray]:
    return [results] if isinstance(results, np.ndarray) else list(results)


def _ours(case: Case) -> Entry:
    arguments, options = (*case.before, case.x, *case.after), dict(case.options)
    if case.function is lw.split_v and not case.is_eager:
        # Each part in an array of its own, as the peers have them.
        options["out"] = [aligned(np.zeros_like(part, order="C")) for part in case.expected()]
    call = (partial if case.is_eager else lw.prepare)(case.function, *arguments, **options)
    return call, _listed(call())


def _on_gpu(case: Case) -> Entry:
    """The arrays are there already, and a call lasts until its result is."""
    given = (*case.before, case.x, *case.after)
    is_data = [x is case.x or (isinstance(x, np.ndarray) and x.dtype.kind == "f") for x in given]
    arguments = [lw.to_device(x) if moves else x for x, moves in zip(given, is_data, strict=True)]

    def call() -> Sequence[Any]:
        results = as_sequence(case.function(*arguments, **case.options))
        results[-1].wait()
        return results

    return call, list(map(np.asarray, call()))


def _gpu_copy(x: NDArray) -> Callable[[], object]:
    source = lw.to_device(x.reshape(-1))
    return lambda: lw.reshape(source, -1).wait()


def _peer(
    peer: str, case: Case, like: Sequence[NDArray], model_file: Callable[[], bytes], threads: int
) -> Entry | None:
    """None if the case has no form in this peer."""
    if peer == "numpy":
        call = case.numpy and partial(case.numpy, aligned(like[0]))
        return (call, _listed(call())) if call else None
    if case.is_eager:  # Views are never raced against copies, nor a call against a prepared one.
        return None
    if peer == "tensorflow":
        return _tensorflow_split(case, threads) if case.function is lw.split_v else None
    if peer.startswith("litert"):
        model = model_file()
    elif case.onnx:
        model = _onnx_file(case, len(like))
    else:
        return None
    session, results = peers.start(peer, model, [case.x], threads)
    return session.prepared(), results


def _onnx_file(case: Case, outputs: int) -> bytes:
    from onnx import helper, numpy_helper

    constants: list[Any] = []
    nodes, latest = [], ["x"]
    for position, node in enumerate(case.onnx, 1):
        inputs = latest
        for operand in node.operands:
            inputs.append("x" if operand is None else f"constant{len(constants)}")
            if operand is not None:
                value = np.asarray(operand, case.x.dtype if operand.dtype == np.float64 else None)
                constants.append(numpy_helper.from_array(value, inputs[-1]))
        latest = [f"y{position}.{n}" for n in range(outputs if position == len(case.onnx) else 1)]
        made = helper.make_node(
            node.operator, inputs, latest, domain=node.domain, **node.attributes
        )
        nodes.append(made)
    kind = helper.np_dtype_to_tensor_dtype(case.x.dtype)
    given = [helper.make_tensor_value_info("x", kind, case.x.shape)]
    results = [helper.make_tensor_value_info(name, kind, None) for name in latest]
    graph = helper.make_graph(nodes, "case", given, results, constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())


def _tensorflow_split(case: Case, threads: int) -> Entry | None:
    if importlib.util.find_spec("tensorflow") is None:
        return None
    import tensorflow as tf

    if tf.config.threading.get_intra_op_parallelism_threads() != threads:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    (sizes,) = case.after
    x, lengths, axis = map(tf.constant, (case.x, sizes, case.options["axis"]))
    call = partial(tf.raw_ops.SplitV, value=x, size_splits=lengths, axis=axis, num_split=len(sizes))
    return call, [part.numpy() for part in call()]


def _objection(results: Sequence[NDArray], expected: Sequence[NDArray] | None) -> str | None:
    """Lenient, so that no peer drops out for its approximations. The arena is the strict judge."""
    if expected is None:
        return None
    if [x.shape for x in results] != [x.shape for x in expected]:
        return "the results have the wrong shapes"
    ours, right = (np.concatenate([x.ravel() for x in each]) for each in (results, expected))
    if ours.dtype.kind in "iu":
        steps = np.abs(ours - right).max()
        return None if steps <= 1 else f"off by {steps:.0f} steps"
    return float_rule(ours, right, 1e-2 if ours.dtype == np.float16 else 1e-3)


@contextmanager
def _blas_threads(count: int) -> Iterator[None]:
    """Gives NumPy's OpenBLAS the threads that the others get. Another BLAS is left as it is."""
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    with ExitStack() as undo:
        for prefix, suffix in _OPENBLAS_PREFIXES:
            if set_threads := getattr(library, f"{prefix}_set_num_threads{suffix}", None):
                undo.callback(set_threads, getattr(library, f"{prefix}_get_num_threads{suffix}")())
                set_threads(count)
                break
        yield
