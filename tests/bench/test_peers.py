import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench import peers
from tests.cli.models import colour_classifier

PICTURE = np.random.default_rng(0).random((1, 8, 8, 3), np.float32)
WATCHED_START = """
import os, sys
attempts = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and attempts.append(event))
import numpy
from lanewise.bench import peers
peers.start("openvino", sys.stdin.buffer.read(), [numpy.zeros((1, 8, 8, 3), "float32")])
assert sys.modules["openvino_telemetry"] is None
assert not [name for name in sys.modules if name.startswith("openvino_telemetry.")]
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "onnxruntime" not in sys.modules
assert not attempts, attempts
"""


@pytest.mark.parametrize("peer", [name for name in peers.PEERS if peers.reads(name, "tflite")])
def test_a_peer_gives_the_right_result(peer, request):
    if peer == "litert-gpu" and request.getfixturevalue("device").is_software:
        pytest.skip("LiteRT's accelerator doesn't start on a software adapter")
    weights = np.exp(8 * PICTURE.mean(axis=(1, 2)))
    session, (first,) = peers.start(peer, colour_classifier(), {"image": PICTURE})
    np.testing.assert_allclose(first, weights / weights.sum(), rtol=1e-5)
    session.prepared()()
    np.testing.assert_array_equal(session.run()[0], first)


def test_openvino_computes_in_float32_on_the_threads_given():
    session, _ = peers.start("openvino", colour_classifier(), [PICTURE], threads=1)
    assert session.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    assert session.compiled.get_property("INFERENCE_NUM_THREADS") == 1


def test_starting_a_peer_sends_and_keeps_no_telemetry(tmp_path):
    unset = ("ORT_DISABLE_TELEMETRY", "CI")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"HOME": str(tmp_path), "PYTHONPATH": str(Path(lw.__file__).parents[1])}
    command = [sys.executable, "-c", WATCHED_START]
    subprocess.run(command, input=colour_classifier(), env=environment, check=True)
    assert not list(tmp_path.iterdir())


def test_a_peer_that_is_missing_or_fails_says_so(monkeypatch):
    with pytest.raises(peers.PeerError, match="onnxruntime can't run it"):
        peers.start("onnxruntime", b"no model", [])
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(peers.PeerError, match="openvino is not installed"):
        peers.start("openvino", colour_classifier(), [PICTURE])
