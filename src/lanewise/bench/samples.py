"""A real input for each model of the zoo: photos, speech and text, prepared as the model expects.

Speech features follow each model's recipe in outline, not to the bit. They are there to give
every layer the values that it meets in use.
"""

import json
import wave
from collections.abc import Callable
from functools import partial

import numpy as np

from lanewise.bench import zoo
from lanewise.graph import NDArray

_SPEECH = "jfk.wav"
_SAMPLE_RATE = 16_000
_TEXT = (
    "and so my fellow americans , ask not what your country can do for you , ask what you can do "
    "for your country . my fellow citizens of the world , ask not what america will do for you , "
    "but what together we can do for the freedom of man . let us go forth to lead the land we love"
)
_PHONEMES = "ˈæsk nˈɑːt wˌʌt jʊɹ kˈʌntɹi dˈuː"  # noqa: RUF001

#: Given the shape of a model's first input, the values of its leading inputs. The rest are zeros.
Recipe = Callable[[tuple[int, ...]], list[NDArray]]


def sample_inputs(file: str) -> dict[str, NDArray]:
    """The inputs of the zoo's model `file`, by name, at the shapes at which it is raced."""
    entry = zoo.entry(file)
    shapes = [tuple(int(size or 0) for size in info.shape) for info in entry.inputs]
    values = _RECIPES[entry.name](shapes[0])
    values += [np.zeros(shape) for shape in shapes[len(values) :]]
    return {
        info.name: _as_type(value, info.dtype).reshape(shape)
        for info, value, shape in zip(entry.inputs, values, shapes, strict=True)
    }


def _as_type(value: NDArray, dtype: np.dtype[np.generic]) -> NDArray:
    if dtype.kind in "iu" and value.dtype.kind == "f":
        limits = np.iinfo(dtype.name)
        value = np.clip(np.rint(value), limits.min, limits.max)
    return np.array(value, dtype, order="C")


def picture(
    file: str,
    low: float,
    high: float,
    crop: tuple[int, int, int, int] | None = None,
    channels_first: bool = False,
) -> Recipe:
    """The photo, stretched to fit, with black as `low` and white as `high`."""

    def recipe(shape: tuple[int, ...]) -> list[NDArray]:
        from PIL import Image

        if channels_first:
            channels, height, width = shape[1:]
        else:
            height, width, channels = (*shape[1:], 1)[:3]
        with Image.open(zoo.fetch(file)) as photo:
            part = photo.convert("RGB" if channels == 3 else "L").crop(crop)
        pixels = np.asarray(part.resize((width, height), Image.Resampling.BILINEAR))
        values = low + np.atleast_3d(pixels) / 255 * (high - low)
        return [values.transpose(2, 0, 1) if channels_first else values]

    return recipe


def recording(file: str) -> NDArray:
    with wave.open(str(zoo.fetch(file))) as stream:
        samples = np.frombuffer(stream.readframes(stream.getnframes()), "<i2")
    return np.asarray(samples / 32768)


def _log_mel(sound: NDArray, frames: int, bands: int, window: int, hop: int) -> NDArray:
    """The base-10 logarithm of the power in each frame and mel band."""
    sound = np.pad(sound, (0, max(0, frames * hop + window - len(sound))))
    pieces = np.lib.stride_tricks.sliding_window_view(sound, window)[::hop][:frames]
    power = np.abs(np.fft.rfft(pieces * np.hanning(window))) ** 2
    mels = np.log1p(np.fft.rfftfreq(window, 1 / _SAMPLE_RATE) / 700)
    centres, spacing = np.linspace(0, mels[-1], bands + 2, retstep=True)
    triangles = np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / spacing)
    return np.asarray(np.log10(np.maximum(power @ (triangles / triangles.sum(0)), 1e-10)))


def _keyword_cepstrum(shape: tuple[int, ...], scale: float = 1, zero: int = 0) -> list[NDArray]:
    _, frames, coefficients, _ = shape
    bands = 40
    log_magnitude = _log_mel(recording("yes.wav"), frames, bands, 480, 320) * np.log(10) / 2
    angles = np.outer(np.arange(bands) + 0.5, np.arange(coefficients)) * np.pi / bands
    return [log_magnitude @ np.cos(angles) * np.sqrt(2 / bands) / scale + zero]


def _microcontroller_bands(shape: tuple[int, ...], start: int = 0) -> list[NDArray]:
    """Forty bands a frame, with the loudest 50 dB spread over int8."""
    frames = int(np.prod(shape)) // 40
    power = _log_mel(recording("yes.wav")[start:], frames, 40, 480, 320)
    return [(power - power.max()) * 48 + 112]


def _machine_sound(shape: tuple[int, ...], scale: float = 1, zero: int = 0) -> list[NDArray]:
    decibels = 10 * _log_mel(recording(_SPEECH)[_SAMPLE_RATE:], shape[1] // 128, 128, 1024, 512)
    return [decibels / scale + zero]


def _spectrum(shape: tuple[int, ...]) -> list[NDArray]:
    return [np.abs(np.fft.rfft(recording(_SPEECH)[_SAMPLE_RATE:], 2 * (shape[-1] - 1)))]


def _voice_chunk(shape: tuple[int, ...]) -> list[NDArray]:
    return [recording(_SPEECH)[12_000:][: shape[1]], np.zeros((2, 1, 128)), np.array(_SAMPLE_RATE)]


def _waveform(shape: tuple[int, ...]) -> list[NDArray]:
    sound = recording(_SPEECH)[: shape[1]]
    return [(sound - sound.mean()) / sound.std()]


def whisper_features(sound: NDArray, shape: tuple[int, ...]) -> list[NDArray]:
    _, bands, frames = shape
    power = _log_mel(sound, frames, bands, 400, 160) - 1.6  # Its filters sum to 1/40.
    return [(np.maximum(power, power.max() - 8).T + 4) / 4]


def _json(file: str, *keys: str) -> dict[str, int]:
    found = json.loads(zoo.fetch(file).read_text(encoding="utf-8"))
    for key in keys:
        found = found[key]
    return dict(found)


def _sentence(shape: tuple[int, ...]) -> list[NDArray]:
    vocabulary = _json("minilm_tokenizer.json", "model", "vocab")
    words = ["[CLS]", *(_TEXT.split() * 3)[: shape[1] - 2], "[SEP]"]
    return [np.array([vocabulary[word] for word in words]), np.ones(shape)]


def _transcript(shape: tuple[int, ...]) -> list[NDArray]:
    """Real tokens. Noise of the right spread stands in for the encoder's result."""
    vocabulary = _json("whisper_tiny_tokenizer.json", "model", "vocab")
    start = _json("whisper_tiny_config.json")["decoder_start_token_id"]
    # The tokenizer spells a leading space as Ġ.
    words = _TEXT.replace("americans", "Americans").split()[: shape[1] - 1]
    tokens = np.array([start, *(vocabulary["Ġ" + word] for word in words)])
    return [tokens, np.random.default_rng(0).normal(size=(1, 1500, 384))]


def _phonemes(shape: tuple[int, ...]) -> list[NDArray]:
    table = _json("piper_ljspeech_config.json", "phoneme_id_map")
    symbols = "^_" + "_".join(_PHONEMES[: (shape[1] - 3) // 2]) + "_$"
    without_noise = np.array([0.0, 1.0, 0.0])
    return [np.array([table[each] for each in symbols]), np.array(len(symbols)), without_noise]


_PORTRAIT = "grace_hopper.jpg"
_FACE = picture(_PORTRAIT, 0, 1, crop=(125, 75, 405, 355))
_PARROT_BYTES = picture("parrot.jpg", 0, 255)

_RECIPES: dict[str, Recipe] = {
    "mp_face_detection_short_range": picture(_PORTRAIT, -1, 1),
    "mp_face_landmark": _FACE,
    "mp_face_landmark_with_attention": _FACE,
    "mp_hand_landmark_lite": picture(_PORTRAIT, 0, 1),
    "mp_hand_landmark_full": picture(_PORTRAIT, 0, 1),
    "mp_palm_detection_lite": picture(_PORTRAIT, 0, 1),
    "mp_pose_landmark_full": picture("squat.bmp", 0, 1),
    "mp_pose_detection": picture("squat.bmp", -1, 1),
    "mp_selfie_segmentation": picture(_PORTRAIT, 0, 1),
    "mobilenet_v1_025_224_f32": picture("parrot.jpg", -1, 1),
    "mobilenet_v1_025_128_u8": _PARROT_BYTES,
    "mobilenet_v2_int8": _PARROT_BYTES,
    "mobilenet_v2_u8": _PARROT_BYTES,
    "ssd_mobilenet_v1_u8": picture("cat.bmp", 0, 255),
    "movenet_lightning_int8": picture("squat.bmp", 0, 255),
    "tiny_resnet8_f32": picture("chelsea.png", 0, 255),
    "tiny_resnet8_int8": picture("chelsea.png", -128, 127),
    "tiny_vww_f32": picture(_PORTRAIT, 0, 1),
    "tiny_vww_int8": picture(_PORTRAIT, -128, 127),
    "tiny_ad_f32": _machine_sound,
    "tiny_ad_int8": partial(_machine_sound, scale=0.391, zero=89),
    "tiny_kws_dynq": _keyword_cepstrum,
    "tiny_kws_int8": partial(_keyword_cepstrum, scale=0.5847, zero=83),
    "micro_speech_int8": _microcontroller_bands,
    "micro_person_detect_int8": picture("person.bmp", -128, 127),
    "micro_mnist_lstm_f32": picture("mnist_nine.bmp", 0, 1),
    "micro_mnist_lstm_int8": picture("mnist_nine.bmp", -128, 127),
    "mww_okay_nabu_int8": partial(_microcontroller_bands, start=_SAMPLE_RATE // 2),
    "dtln_1": _spectrum,
    "dtln_1_f32": _spectrum,
    "dtln_1_dynq": _spectrum,
    "minilm_l6": _sentence,
    "minilm_l6_q8": _sentence,
    "whisper_tiny_encoder": lambda shape: whisper_features(recording(_SPEECH), shape),
    "whisper_tiny_decoder": _transcript,
    "piper_ljspeech": _phonemes,
    "ppocr_v4_det": picture("page.png", -1, 1, channels_first=True),
    "ppocr_v4_rec": picture("page.png", -1, 1, crop=(0, 6, 300, 36), channels_first=True),
    "ppocr_cls": picture("page.png", -1, 1, crop=(0, 6, 120, 36), channels_first=True),
    "silero_vad": _voice_chunk,
    "ultraface_rfb320": picture(_PORTRAIT, -127 / 128, 1, channels_first=True),
    "resnet50": picture("parrot.jpg", -2, 2.4, channels_first=True),
    "vit_base": picture("parrot.jpg", -1, 1, channels_first=True),
    "dinov2_small": picture("parrot.jpg", -2, 2.4, channels_first=True),
    "bert_base": _sentence,
    "wav2vec2_base": _waveform,
    "mnist": picture("mnist_nine.bmp", 0, 1, channels_first=True),
}
