"""Real inputs at other sizes for the zoo's models that leave some open, and the verdict on each."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

import lanewise as lw
from lanewise.bench import agreement, samples, zoo
from tests.formats.onnx.models import unoptimised_session
from tests.generated.comparing import RuntimeRefusesError


def resized(x, shape):
    """Real data at another shape: each axis is cut, or repeated."""
    return x[np.ix_(*(np.arange(new) % old for new, old in zip(shape, x.shape, strict=True)))]


def _batches(inputs, batch):
    return {name: resized(x, (batch, *x.shape[1:])) for name, x in inputs.items()}


def _sentences(inputs, batch, length):
    return {name: resized(x, (batch, length)) for name, x in inputs.items()}


def _pictures(inputs, batch, height, width):
    return {"x": resized(inputs["x"], (batch, 3, height, width))}


def _spectrograms(inputs, batch, frames):
    return {name: resized(x, (batch, 80, frames)) for name, x in inputs.items()}


def _phonemes(inputs, batch, length):
    lengths = np.maximum(length - 2 * np.arange(batch), min(length, 1))
    return {**inputs, "input": resized(inputs["input"], (batch, length)), "input_lengths": lengths}


def _chunks(inputs, batch, length):
    if batch == 0:
        raise RuntimeRefusesError("its LSTM aborts on an empty batch")
    state = resized(inputs["state"] + 0.25, (2, batch, 128))
    return {**inputs, "input": resized(inputs["input"], (batch, length)), "state": state}


def _tokens(inputs, batch, length, frames, past):
    """With a `past`, the decoder takes the branch that reads its cache."""
    states = resized(inputs["encoder_hidden_states"], (batch, frames, 384))

    def cache(name):
        count = past if "decoder" in name else frames if past else 0
        return np.random.default_rng(len(name)).standard_normal((batch, 6, count, 64), np.float32)

    return {name: cache(name) for name in inputs if name.startswith("past")} | {
        "input_ids": resized(inputs["input_ids"], (batch, length)),
        "encoder_hidden_states": states,
        "use_cache_branch": np.array([past > 0]),
    }


_TINY = (
    "ad_f32",
    "ad_int8",
    "kws_dynq",
    "kws_int8",
    "resnet8_f32",
    "resnet8_int8",
    "vww_f32",
    "vww_int8",
)
#: For each model, what makes its inputs, and modest sizes at which it runs.
OPEN = {
    "minilm_l6.onnx": (_sentences, {"batch": 2, "length": 7}),
    "minilm_l6_q8.onnx": (_sentences, {"batch": 2, "length": 7}),
    "whisper_tiny_encoder.onnx": (_spectrograms, {"batch": 1, "frames": 3000}),
    "whisper_tiny_decoder.onnx": (_tokens, {"batch": 1, "length": 1, "frames": 9, "past": 3}),
    "piper_ljspeech.onnx": (_phonemes, {"batch": 1, "length": 5}),
    "ppocr_v4_det.onnx": (_pictures, {"batch": 1, "height": 32, "width": 64}),
    "ppocr_v4_rec.onnx": (_pictures, {"batch": 1, "height": 48, "width": 24}),
    "ppocr_cls.onnx": (_pictures, {"batch": 1, "height": 48, "width": 192}),
    "silero_vad.onnx": (_chunks, {"batch": 1, "length": 576}),
    **{f"tiny_{name}.tflite": (_batches, {"batch": 1}) for name in _TINY},
}


def inputs_at(file, **sizes):
    make, usual = OPEN[file]
    return make(_sample(file), **usual | sizes)


def check_at(file, **sizes):
    """Holds the model to its format's runtime. The sizes that are not given are modest ones."""
    inputs = inputs_at(file, **sizes)
    model, judge = _loaded(file)
    oracle = judge(inputs)
    objection = replace(oracle, rule=partial(_rule, oracle.rule)).objection(
        [*model.run(inputs).values()]
    )
    assert objection is None, objection


def _rule(usual, ours, theirs, *others):
    """A tiny picture holds no text, and the runtime's sigmoid has no right digits near zero."""
    is_nothing = ours.dtype.kind == "f" and np.allclose(ours, theirs, rtol=0, atol=2e-7)
    return None if is_nothing else usual(ours, theirs, *others)


@lru_cache(1)
def _sample(file):
    return samples.sample_inputs(file)


@lru_cache(1)
def _loaded(file):
    path = zoo.fetch(file)
    usual = agreement.oracle(path, inputs_at(file))
    session = unoptimised_session(path) if file.endswith(".onnx") else None

    def judge(inputs):
        try:
            if session:
                return replace(usual, paths=(session.run(None, inputs),))
            return agreement.oracle(path, inputs)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise RuntimeRefusesError(error) from None

    return lw.load(path, fallback=False), judge
