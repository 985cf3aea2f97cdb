"""Published models, open sizes and inner tensors."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench import agreement
from lanewise.formats.tflite import schema
from lanewise.formats.tflite.assembler import Assembler
from lanewise.formats.tflite.file import File
from lanewise.formats.tflite.flatbuffer import encode
from lanewise.formats.tflite.metadata import Normalization
from lanewise.formats.tflite.reader import read_tflite
from lanewise.llvm import code
from tests.formats.tflite.models import assert_close, litert


def without_last_operators(data, count):
    model = File(data).model
    main = model.subgraphs[0]
    main.operators, model.signature_defs = main.operators[:-count], ()
    main.outputs = main.operators[-1].outputs
    return encode(model, schema.IDENTIFIER)


@pytest.mark.parametrize(
    ("name", "squashing"),
    [("micro_mnist_lstm_f32", 1), ("micro_mnist_lstm_int8", 1), ("mww_okay_nabu_int8", 2)],
)
def test_state_follows_litert_for_100_steps(zoo, draw, name, squashing):
    """It compares logits, since on noise the probabilities are all but constant."""
    module = pytest.importorskip("ai_edge_litert.interpreter")
    data = without_last_operators(zoo(f"{name}.tflite").read_bytes(), squashing)
    model = lw.load(data)
    frames = [
        draw.operand(model.inputs[0].shape, model.inputs[0].dtype.name).value for _ in range(100)
    ]

    def run_litert(kernels):
        theirs = module.Interpreter(model_content=data, experimental_op_resolver_type=kernels)
        theirs.allocate_tensors()
        for frame in frames:
            theirs.set_tensor(theirs.get_input_details()[0]["index"], frame)
            theirs.invoke()
            yield theirs.get_tensor(theirs.get_output_details()[0]["index"])

    found = [model(frame) for frame in frames[:50]]
    found += map(pickle.loads(pickle.dumps(model)), frames[50:])
    paths = [np.array([*run_litert(module.OpResolverType[x])]) for x in ("AUTO", "BUILTIN_REF")]
    if model.outputs[0].quant:
        assert agreement.eight_bit_rule(np.array(found), *paths) is None
    else:
        assert agreement.float_rule(np.array(found), paths[0]) is None


def test_biases_with_the_axis_of_their_filters(zoo):
    path = zoo("micro_person_detect_int8.tflite")
    repaired = File(path.read_bytes()).model
    for tensor in repaired.subgraphs[0].tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantized_dimension = 0
    inputs = zoo.inputs(path.name)
    oracle = agreement.oracle(encode(repaired, schema.IDENTIFIER), inputs)
    assert oracle.objection(list(lw.load(path).run(inputs).values())) is None


def test_missing_custom_operators_are_named(zoo):
    names = "Landmarks2TransformMatrix.*TransformTensorBilinear.*TransformLandmarks"
    with pytest.raises(lw.UnsupportedError, match=names):
        lw.load(zoo("mp_face_landmark_with_attention.tflite"))


def test_shapes_that_the_file_leaves_out_are_inferred(zoo):
    source = read_tflite(zoo("ssd_mobilenet_v1_u8.tflite").read_bytes())
    assert [y.shape for y in source.outputs] == [(1, 10, 4), (1, 10), (1, 10), (1,)]


def test_metadata(zoo):
    data = zoo("mobilenet_v1_025_128_u8.tflite").read_bytes()
    metadata = read_tflite(data).metadata
    assert metadata.normalizations == {0: Normalization((127.5,), (127.5,))}
    assert (len(metadata.labels[0]), metadata.labels[0][89]) == (1001, "macaw")
    assert read_tflite(data[:-30]).metadata.labels == {}
    assert read_tflite(zoo("tiny_ad_f32.tflite").read_bytes()).metadata.normalizations == {}


def flattening_model():
    """Doubles a picture's size and flattens it, with sizes computed as a converter spells them."""
    model = Assembler()
    main = model.subgraph()

    def add(kind, inputs, dtype="int32", **options):
        operands = [main.constant(np.int32(x)) if isinstance(x, list) else x for x in inputs]
        main.operator(kind, operands, [result := main.tensor((-1,), dtype)], **options)
        return result

    x = main.tensor((-1, -1, -1, 2), "float32", name="x")
    shape = add("SHAPE", [x], out_type=2)
    size = add("MUL", [add("STRIDED_SLICE", [shape, [1], [3], [1]]), [2]])
    large = add("RESIZE_NEAREST_NEIGHBOR", [x, size], "float32")
    rows = add("CONCATENATION", [add("GATHER", [shape, [0]]), [-1]])
    main.connect([x], [add("RESHAPE", [large, rows], "float32")])
    main.tensors[large].name = main.tensors[size].name = "twice"
    return model.to_bytes(), large


def test_new_sizes_compile_nothing(draw):
    data, _ = flattening_model()
    model = lw.load(data)
    compiled = code.counts.compiled
    for shape in ((1, 3, 4, 2), (3, 5, 1, 2)):
        x = draw.floats(*shape)
        assert_close([model(x)], litert(data, [x]))
    assert code.counts.compiled == compiled
    assert all(step.runs_on == "kernel" for step in model.steps())


def test_inner_tensors_by_name(draw):
    (data, large), x = flattening_model(), draw.floats(1, 2, 3, 2)
    model = lw.load(data)
    (found,) = model.run({"x": x}, outputs=[f"twice#{large}"]).values()
    assert_close([found], [x.repeat(2, axis=1).repeat(2, axis=2)])
    with pytest.raises(lw.ArgumentError, match="no tensor 'thrice'"):
        model.run({"x": x}, outputs=["thrice"])
