"""Runs well-known libraries, unedited, on ONNX Runtime and under `lanewise exec`, compares their
answers, and times them in turns. Each library keeps its own options and thread count.

pip install magika fastembed nudenet rapidocr piper-tts silero-vad openwakeword==0.5.1 \
    optimum-onnx onnxruntime sentence-transformers soundfile
python scripts/check_libraries.py [LIBRARY...]

Later releases of openwakeword have no models in their wheel.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

#: Of each array's largest magnitude. Text must be equal.
TOLERANCE = 1e-3
TURNS = 7
SENTENCES = [
    "The kettle is on, and the tea will be ready in five minutes.",
    "A compiler that sees the whole model can keep its layers in the cache.",
    "Where is the nearest railway station?",
    "Heavy rain is expected in the north tonight, with floods along the river by morning.",
] * 4
#: For each library, a function that sets it up, and gives a function that gives its answers.
LIBRARIES = {}


def library(name):
    return lambda set_up: LIBRARIES.setdefault(name, set_up)


def sample(name):
    from lanewise.bench import zoo

    return str(zoo.fetch(name))


def speech(dtype="float32"):
    import soundfile

    return soundfile.read(sample("jfk.wav"), dtype=dtype)[0]


def repository(name, *models):
    from huggingface_hub import snapshot_download

    return snapshot_download(name, allow_patterns=["*.json", "*.txt", *models])


def minilm():
    return repository("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@library("magika")
def _magika():
    from magika import Magika

    finder, names = Magika(), ("imagenet_labels.txt", "parrot.jpg", "jfk.wav", "mnist.onnx")
    files = [Path(__file__), *map(Path, map(sample, names))]

    def answers():
        found = finder.identify_paths(files)
        return [[x.output.label for x in found], [x.score for x in found]]

    return answers


@library("fastembed")
def _fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, specific_model_path=minilm())
    return lambda: [list(model.embed(SENTENCES))]


@library("nudenet")
def _nudenet():
    from nudenet import NudeDetector

    detector, picture = NudeDetector(), sample("grace_hopper.jpg")

    def answers():
        found = detector.detect(picture)
        return [[x[key] for x in found] for key in ("class", "score", "box")]

    return answers


@library("RapidOCR")
def _rapidocr():
    from rapidocr import RapidOCR

    reader, page = RapidOCR(), sample("page.png")

    def answers():
        found = reader(page)
        return [found.txts, found.scores, found.boxes]

    return answers


@library("piper")
def _piper():
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(sample("piper_ljspeech.onnx"), sample("piper_ljspeech_config.json"))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [x.audio_float_array for x in voice.synthesize(SENTENCES[0], without_noise)]


@library("silero-vad")
def _silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(speech())
    return lambda: [str(get_speech_timestamps(sound, model)), model.audio_forward(sound, 16000)]


@library("openwakeword")
def _openwakeword():
    from openwakeword.model import Model

    np.random.seed(0)  # Its buffers start as noise.
    model, sound = Model(inference_framework="onnx"), speech("int16")[: 4 * 16000]

    def answers():
        scores = [list(x.values()) for x in model.predict_clip(sound)]
        return [scores, model.preprocessor.feature_buffer]

    return answers


@library("optimum")
def _optimum():
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    parts = ("onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx")
    folder = repository("Xenova/whisper-tiny.en", *parts)
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, subfolder="onnx")
    processor = AutoProcessor.from_pretrained(folder)
    features = processor(speech(), sampling_rate=16000, return_tensors="pt").input_features
    return lambda: processor.batch_decode(model.generate(features))


@library("optimum-iobinding")
def _optimum_with_io_binding():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    options = {"subfolder": "onnx", "use_io_binding": True}
    model = ORTModelForFeatureExtraction.from_pretrained(minilm(), **options)
    tokens = AutoTokenizer.from_pretrained(minilm())(SENTENCES, padding=True, return_tensors="pt")
    return lambda: [model(**tokens).last_hidden_state]


@library("sentence-transformers")
def _sentence_transformers():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(minilm(), backend="onnx", device="cpu")
    return lambda: [model.encode(SENTENCES)]


def serve(name):
    """For each line that it is sent, replies with the runtime's name, the answers and the time."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print.
    answers = LIBRARIES[name]()
    for _ in sys.stdin:
        start = time.perf_counter()
        found = answers()
        seconds = time.perf_counter() - start
        reply = [sys.modules["onnxruntime"].__name__, found, seconds]
        print(json.dumps(reply, default=lambda x: x.tolist()), file=replies, flush=True)


def ask(server):
    print(file=server.stdin, flush=True)
    if not (reply := server.stdout.readline()):
        sys.exit(f"{' '.join(server.args)} has failed")
    time.sleep(0.05)  # Idle threads spin.
    return json.loads(reply)


def difference(found, expected):
    """The largest among the arrays, as a share of its largest magnitude."""
    worst = 0.0 if len(found) == len(expected) else np.inf
    for ours, theirs in zip(map(np.array, found), map(np.array, expected), strict=False):
        if theirs.dtype.kind == "U" or ours.shape != theirs.shape or not theirs.size:
            share = 0.0 if theirs.size and np.array_equal(ours, theirs) else np.inf
        else:
            share = abs(ours - theirs).max() / abs(theirs).max()
        worst = np.maximum(worst, share)
    return worst


def compare(name):
    """Prints the library's row of the table, and tells whether the answers are the same."""
    program = [sys.executable, __file__, "--serve", name]
    switched = [sys.executable, "-m", "lanewise", "exec", "--", *program]
    quiet = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | quiet}
    with (
        subprocess.Popen(program, text=True, **pipes) as theirs,
        subprocess.Popen(switched, text=True, **pipes) as ours,
    ):
        turns = [(ask(theirs), ask(ours)) for _ in range(1 + TURNS)]
    assert [reply[0] for reply in turns[0]] == ["onnxruntime", "lanewise.compat.onnxruntime"]
    worst = np.max([difference(found[1], expected[1]) for expected, found in turns])
    before, after = (statistics.median(x[2] for x in side[1:]) for side in zip(*turns, strict=True))
    cells = (
        name,
        f"{worst:.0e}",
        f"{before * 1e3:.1f}",
        f"{after * 1e3:.1f}",
        f"{before / after:.2f}",
    )
    print("|", " | ".join(cells), "|", flush=True)
    return worst <= TOLERANCE


def main(names):
    if unknown := set(names) - set(LIBRARIES):
        sys.exit(f"{min(unknown)} is none of {', '.join(LIBRARIES)}")
    print(
        "| library | difference | ONNX Runtime, ms | lanewise, ms | gain |\n|---|---|---|---|---|"
    )
    differing = [name for name in names or LIBRARIES if not compare(name)]
    return f"the answers differ for {', '.join(differing)}" if differing else 0


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main(sys.argv[1:]))
