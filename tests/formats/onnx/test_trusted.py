"""Every row of the table of what `onnx.reference` may run, and the refusal of all else."""

import itertools
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import lanewise as lw
from lanewise.formats.onnx import trusted
from tests.formats.onnx.models import (
    Fed,
    floats,
    integers,
    one_node,
    unoptimised_session,
)
from tests.formats.onnx.node_cases import as_array, cases_of_every_type
from tests.support import assert_close

F, I32, I64 = np.float32, np.int32, np.int64
#: With an older `onnx`, what it has must agree, but it doesn't have all of the table.
HAS_THE_WHOLE_TABLE = onnx.defs.onnx_opset_version() >= 29


def sample(*operands, **attributes):
    return operands, attributes


WINDOWS = [
    sample(size, periodic=periodic, output_datatype=1)
    for size in (I64(8), I32(5))
    for periodic in (0, 1)
]
SAMPLES = {
    "BlackmanWindow": WINDOWS,
    "HammingWindow": WINDOWS,
    "HannWindow": WINDOWS,
    "MelWeightMatrix": [
        sample(I64(80), I64(400), I64(16000), F(20), F(7600), output_datatype=1),
        sample(I32(8), I32(65), I32(8000), F(0), F(3500)),
    ],
    "CumProd": [
        sample(F([[2, 0, 3], [1, 4, 5]]), axis, exclusive=exclusive, reverse=reverse)
        for axis, exclusive, reverse in itertools.product((I64(-1), I32(0)), (0, 1), (0, 1))
    ],
    "Det": [sample(floats(2, 3, 3)), sample(np.ones((2, 2), F))],
    "Einsum": [
        sample(F(integers(I32, 2, 3, 3, low=-9, high=9)), equation="...ii->..."),
        sample(F(integers(I32, 3, 3, 2, low=-9, high=9)), F([2, -3]), equation="iij,j->ij"),
        sample(F([[1, 2, 3]]), F([[4], [5]]), equation="ij,kj->ik"),
    ],
}  # fmt: skip
FORMER_DEFAULTS = {("HammingWindow", 29): {"alpha": 25 / 46, "beta": 21 / 46}}
#: Attributes that no node case has, with values that must leave the results as they are.
NEUTRAL = {"LinearAttention": {"chunk_size": 2}, "FlexAttention": {"softmax_precision": 11}}


def judged_by_onnx_runtime(operator, version):
    for operands, attributes in SAMPLES[operator]:
        data, feeds = one_node(operator, *operands, version=version, **attributes)
        yield onnx.load_from_string(data), feeds, unoptimised_session(data).run(None, feeds)


def judged_by_node_cases(operator):
    for case in cases_of_every_type():
        if [node.op_type for node in case.model.graph.node] == [operator.rpartition(".")[2]]:
            given, expected = ([*map(as_array, arrays)] for arrays in case.data_sets[0])
            names = (x.name for x in case.model.graph.input)
            yield case.model, dict(zip(names, given, strict=True)), expected


def changed(model, feeds, *, dtype=F, version=None, **attributes):
    """With `dtype` for float32, in another version of its domain, or with more attributes."""
    model, code = (
        onnx.load_from_string(model.SerializeToString()),
        helper.np_dtype_to_tensor_dtype(np.dtype(dtype)),
    )
    (node,) = model.graph.node
    for x in (*model.graph.input, *model.graph.output):
        if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            x.type.tensor_type.elem_type = code
    # MelWeightMatrix's frequencies stay as they are, and only its result changes.
    for x in model.graph.initializer if node.op_type != "MelWeightMatrix" else ():
        if x.data_type == onnx.TensorProto.FLOAT:
            x.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(x).astype(dtype), x.name))
    for attribute in node.attribute:
        if attribute.name == "output_datatype":
            attribute.i = code
    for entry in model.opset_import:
        entry.version = version if version and entry.domain == node.domain else entry.version
    node.attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
    return model, {name: x.astype(dtype) if x.dtype == F else x for name, x in feeds.items()}


@pytest.fixture
def seen(monkeypatch):
    """The versions, types and attributes with which `onnx.reference` has given right results."""
    asked, agreed, traits_of = set(), set(), trusted.traits_of

    def noting(*arguments):
        traits = traits_of(*arguments)
        asked.update(traits)
        return traits

    def hold(model, feeds, expected, tolerance):
        asked.clear()
        results = lw.load(model.SerializeToString(), target="reference", cache=False).run(feeds)
        for ours, theirs in zip(results.values(), expected, strict=True):
            halves = np.float16 in (ours.dtype, theirs.dtype)
            assert_close(ours, theirs.astype(ours.dtype), 2e-3 if halves else tolerance)
        agreed.update(asked)

    monkeypatch.setattr(trusted, "traits_of", noting)
    return hold, agreed


def versions_of(operator):
    domain, _, name = operator.rpartition(".")
    schemas = onnx.defs.get_all_schemas_with_history()
    known = {x.since_version for x in schemas if (x.domain, x.name) == (domain, name)}
    return sorted(known.intersection(trusted.ROWS[operator].versions)) or pytest.skip("too new")


def number_types(operator):
    """Those that can take float32's place. Integers only index a window or a matrix of weights."""
    names = trusted.ROWS[operator].types.split()
    computes_on_integers = operator in ("CumProd", "Einsum")
    return [x for x in map(np.dtype, names) if x.kind == "f" or computes_on_integers]


def in_onnx_runtime(version):
    """Whether it reads that opset."""
    with suppress(Exception):
        return bool(unoptimised_session(one_node("Abs", F(1), version=version)[0]))
    return False


@pytest.mark.parametrize("operator", trusted.BY_ONNX_RUNTIME)
def test_a_row_agrees_with_onnx_runtime(operator, seen):
    hold, agreed = seen
    judged = []
    for version in versions_of(operator):
        # A definition that is newer than ONNX Runtime must give what the one before it gave.
        judged = (
            [*judged_by_onnx_runtime(operator, version)] if in_onnx_runtime(version) else judged
        )
        former = FORMER_DEFAULTS.get((operator, version), {})
        for (model, feeds, expected), dtype in itertools.product(judged, number_types(operator)):
            hold(*changed(model, feeds, dtype=dtype, version=version, **former), expected, 1e-5)
    if HAS_THE_WHOLE_TABLE:
        assert agreed == trusted.BY_ONNX_RUNTIME[operator].traits()


@pytest.mark.slow
@pytest.mark.parametrize("operator", trusted.BY_NODE_CASES)
def test_a_row_agrees_with_the_node_cases(operator, seen):
    hold, agreed = seen
    versions, row = versions_of(operator), trusted.BY_NODE_CASES[operator]
    if operator.endswith("Adam") and not HAS_THE_WHOLE_TABLE:
        pytest.skip("an older case leaves out the epsilon of its expected values")
    if operator == "ImageDecoder":
        pytest.importorskip("PIL")
    for model, feeds, expected in judged_by_node_cases(operator):
        hold(model, feeds, expected, 1e-4)
        forms = [{"version": version} for version in versions]
        forms += [{"dtype": np.float64}] * ("float64" in row.types)
        forms += [NEUTRAL.get(model.graph.node[0].op_type, {})]
        for form in forms:
            with suppress(lw.ModelError):  # The format does not have every combination.
                hold(*changed(model, feeds, **form), expected, 1e-4)
    if HAS_THE_WHOLE_TABLE:
        assert agreed == row.traits()


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "message"),
    [
        ("MaxRoiPool", (floats(1, 1, 4, 4), floats(1, 5)), {"pooled_shape": [2, 2]}, "MaxRoiPool$"),
        ("Det", (I32([[1]]),), {}, "Det with the type int32"),
        ("HannWindow", (I64(4),), {"output_datatype": 2}, "HannWindow with the type uint8"),
        ("Add", (floats(2), floats(2)), {"axis": 0, "version": 6}, "Add with the attribute 'axis'"),
        ("GridSample", (floats(1, 1, 2, 2), Fed(floats(1, 1, 1, 2))), {"mode": "area"}, "'area'"),
    ],
)
def test_what_is_not_in_the_table_is_refused_by_name(operator, operands, attributes, message):
    with pytest.raises(lw.UnsupportedError, match=message):
        lw.load(one_node(operator, *operands, **attributes)[0])


@pytest.mark.parametrize(
    ("less", "message"),
    [
        ({"versions": ()}, "its definition from opset 17"),
        ({"attributes": ""}, "the attribute 'periodic'"),
    ],
)
def test_what_a_row_leaves_out_is_refused(monkeypatch, less, message):
    monkeypatch.setitem(trusted.ROWS, "HannWindow", trusted.ROWS["HannWindow"]._replace(**less))
    data, _ = one_node("HannWindow", I64(4), periodic=0)
    with pytest.raises(lw.UnsupportedError, match=f"HannWindow with {message}"):
        lw.load(data, cache=False)
