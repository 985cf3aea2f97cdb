"""lanewise on emulated ARM cores. It takes minutes, so only `make test-arm` collects this file."""

import multiprocessing
import os
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest

from lanewise import arena
from lanewise.bench.agreement import oracle
from scripts.arm_python import REPOSITORY, command
from tests.arm import guest

FEATURES = {"neoverse-n1": ("neon", "dotprod"), "cortex-a53": ("neon",)}
MODELS = (
    "mp_face_detection_short_range.tflite",
    "tiny_vww_int8.tflite",
    "mobilenet_v1_025_128_u8.tflite",
    "ultraface_rfb320.onnx",
)
NARROW = ("tests/cpu/product/test_narrow.py", "tests/cpu/test_narrow_attention.py")
CPUS = [pytest.param(cpu, marks=pytest.mark.xdist_group(cpu)) for cpu in FEATURES]


@pytest.fixture(scope="module", params=CPUS)
def cpu(request):
    return request.param


@pytest.fixture(scope="module")
def on_guest(cpu, tmp_path_factory):
    with _guest(cpu, tmp_path_factory.mktemp(cpu)) as call:
        yield call


@contextmanager
def _guest(cpu, cache):
    """Calls a function of `guest` on that CPU."""
    ours, theirs = multiprocessing.Pipe()
    start = f"from tests.arm.guest import main; main({theirs.fileno()})"
    settings = {
        "LANEWISE_CACHE": str(cache),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    with subprocess.Popen(
        [*command(cpu), "-c", start],
        cwd=REPOSITORY,
        env={name: x for name, x in os.environ.items() if "XDIST" not in name} | settings,
        pass_fds=[theirs.fileno()],
    ) as process:
        theirs.close()
        yield guest.Peer(ours).call
        ours.close()
        assert process.wait() == 0


def test_features_are_found(cpu, on_guest):
    assert on_guest(guest.features) == FEATURES[cpu]


def test_instructions_are_like_their_equivalents(on_guest):
    assert on_guest(guest.unaided, guest.wrong_instructions) == []


def test_an_object_for_windows_is_one_section(on_guest):
    assert on_guest(guest.unaided, guest.sections_for_windows) == [b".text"]


def test_a_model_with_no_help_from_the_host(on_guest, zoo):
    path, inputs = zoo("tiny_ad_int8.tflite"), zoo.inputs("tiny_ad_int8.tflite")
    *_, results = on_guest(guest.unaided, guest.outputs, path, inputs)
    assert oracle(path, inputs).objection(results) is None


@pytest.mark.parametrize("file", MODELS)
def test_model(on_guest, zoo, file):
    path, inputs = zoo(file), zoo.inputs(file)
    target, runs_on, threaded, alone = on_guest(guest.outputs, path, inputs)
    assert (target, runs_on) == ("neon", {"kernel"})
    assert oracle(path, inputs).objection(threaded) is None
    for ours, expected in zip(threaded, alone, strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_arena(cpu, on_guest):
    """The cores take turns, since only their dot products differ."""
    share = arena.operator_names()[list(FEATURES).index(cpu) :: len(FEATURES)]
    findings = [finding for operator in share for finding in on_guest(guest.findings, operator)]
    assert {finding.target for finding in findings} == {"neon"}
    assert [str(finding) for finding in findings if not finding.passed] == []


def test_the_language(on_guest):
    assert on_guest(guest.run_pytest, "tests/lang/test_language.py") == 0


def test_narrow_arithmetic(tmp_path):
    """On a core that has bfloat16 too."""
    with _guest("max,sve=off", tmp_path) as on_guest:
        assert on_guest(guest.features) == ("neon", "dotprod", "bf16")
        assert on_guest(guest.unaided, guest.wrong_instructions) == []
        assert on_guest(guest.run_pytest, *NARROW, "-k", "neon and not quickest") == 0


@pytest.mark.parametrize(
    "test",
    [
        "product/test_winograd.py::test_any_scheme_of_integers[0-neon]",
        "product/test_low_bit.py::test_the_largest_sums_do_not_saturate[Q8_0-neon]",
        "product/test_low_bit.py::test_the_product_matches_its_definition[Q4_0-0]",
        "recurrent/test_layers.py::test_weights_of_8_bits_meet_a_state_of_16[67-5-255-neon]",
    ],
)
def test_kernels_that_those_models_leave_out(on_guest, test):
    assert on_guest(guest.run_pytest, f"tests/cpu/{test}") == 0
