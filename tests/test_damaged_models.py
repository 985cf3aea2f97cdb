"""A share of the fuzzing. `python -m tests.fuzzing` runs much more of it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import on_linux
from tests.support import examples


@on_linux
@pytest.mark.parametrize("format_", ["tflite", "onnx"])
@pytest.mark.parametrize("count", [200, pytest.param(1200, marks=pytest.mark.slow)])
def test_a_damaged_model_gives_a_result_or_an_error_of_ours(format_, count):
    options = [format_, f"--count={examples(count)}", f"--seed={count}"]
    command = [sys.executable, "-m", "tests.fuzzing", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " result\n" in done.stdout, "no mutant got as far as a run"
