"""The zoo's .onnx models against ONNX Runtime, at several shapes where they have open ones."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench import agreement
from lanewise.bench import zoo as catalogue
from lanewise.llvm.code import counts
from tests.formats.onnx.node_cases import ZOO_MODELS
from tests.open_sizes import inputs_at

SENTENCES = [{"batch": 1, "length": 1}, {"batch": 3, "length": 27}]
OTHER_SIZES = {
    "minilm_l6.onnx": SENTENCES,
    "minilm_l6_q8.onnx": SENTENCES,
    "whisper_tiny_encoder.onnx": [{"frames": 2999}, {"batch": 2}],
    "whisper_tiny_decoder.onnx": [
        {"frames": 100, "past": 0},
        {"batch": 2, "length": 5, "frames": 33, "past": 0},
    ],
    "piper_ljspeech.onnx": [{"length": 17}, {"batch": 2, "length": 30}],
    "ppocr_v4_det.onnx": [{"height": 64, "width": 224}, {"batch": 2, "height": 160, "width": 96}],
    "ppocr_v4_rec.onnx": [{"width": 17}, {"batch": 3, "width": 323}],
    "ppocr_cls.onnx": [{"batch": 4}, {"height": 33, "width": 101}],
    "silero_vad.onnx": [{"batch": 3}, {"batch": 2, "length": 512}],
}
QUICK = ("minilm_l6.onnx", "silero_vad.onnx", "dtln_1.onnx", "mnist.onnx")


@pytest.mark.parametrize(
    "file", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in ZOO_MODELS]
)
def test_a_model_is_right_and_a_new_shape_compiles_nothing(zoo, file):
    model, first = lw.load(zoo(file), fallback=False), zoo.inputs(file)
    outputs = list(catalogue.entry(file).outputs or ()) or None
    model.run(first, outputs)
    loaded = counts.compiled + counts.read
    for inputs in [first, *(inputs_at(file, **sizes) for sizes in OTHER_SIZES.get(file, ()))]:
        results = list(model.run(inputs, outputs).values())
        assert agreement.oracle(zoo(file), inputs, outputs).objection(results) is None
    assert counts.compiled + counts.read == loaded


def test_the_voice_detector_takes_its_other_sample_rate(zoo):
    inputs = zoo.inputs("silero_vad.onnx")
    inputs = {**inputs, "input": inputs["input"][:, ::2].copy(), "sr": np.array(8000)}
    results = list(lw.load(zoo("silero_vad.onnx")).run(inputs).values())
    assert agreement.oracle(zoo("silero_vad.onnx"), inputs).objection(results) is None
