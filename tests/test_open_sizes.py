"""The zoo's models agree with their runtimes at the smallest sizes.

scripts/check_open_sizes.py tries many more.
"""

from contextlib import suppress

import pytest

from tests.generated.comparing import RuntimeRefusesError
from tests.open_sizes import OPEN, check_at

#: At these, a pool's window is larger than its input, or a vocoder magnifies each rounding.
AWKWARD = {
    "ppocr_cls.onnx": [{"height": 32}],
    "ppocr_v4_rec.onnx": [{"width": 4}],
    "piper_ljspeech.onnx": [{"length": 32}],
}
#: It takes only whole half minutes of sound, and so is left to the script.
LARGE = ("whisper_tiny_encoder.onnx",)


@pytest.mark.slow
@pytest.mark.parametrize("file", [file for file in OPEN if file not in LARGE])
def test_a_model_at_sizes_of_0_1_and_2(zoo, file):
    zoo.inputs(file), zoo(file)
    for sizes in AWKWARD.get(file, [{}]):
        check_at(file, **sizes)
    for name in OPEN[file][1]:
        for size in (0, 1, 2):
            with suppress(RuntimeRefusesError):
                check_at(file, **{name: size})
