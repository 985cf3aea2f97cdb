"""What every test shares: no telemetry, a kernel cache apart from the user's, and the zoo."""

import gc
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from lanewise.base.errors import DeviceError, Error
from lanewise.bench import peers, samples
from lanewise.bench.zoo import UnavailableError, fetch
from lanewise.formats.language.sources import opened
from lanewise.gpu.device import default_device
from tests.support import rng

pytest.register_assert_rewrite("tests.processes")
peers.forbid_telemetry()
os.environ.setdefault("LANEWISE_CACHE", str(Path(__file__).parents[1] / "build" / "test-cache"))


def pytest_collection_finish():
    """Otherwise each full collection walks all the tests and libraries."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test is skipped if its peer is missing, as LiteRT is on free-threaded Python."""
    try:
        return (yield)
    except peers.PeerError as error:
        if isinstance(error.__cause__, ModuleNotFoundError):
            pytest.skip(str(error))
        raise


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


class Zoo:
    """`zoo(file)` is a file's path, and `zoo.inputs(file)` a model's real inputs by name."""

    def __call__(self, file):
        return self._or_skip(fetch, file)

    def inputs(self, file):
        return self._or_skip(samples.sample_inputs, file)

    @staticmethod
    def _or_skip(get, file):
        try:
            return get(file)
        except UnavailableError as error:
            reason = str(error)
        if os.environ.get("LANEWISE_ZOO_REQUIRED"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.fixture(scope="session")
def zoo():
    """Published models and inputs. A test that cannot get its file is skipped; in CI it fails."""
    return Zoo()


@pytest.fixture(scope="session")
def device():
    """The GPU. A test without wgpu or an adapter is skipped; in CI it fails."""
    try:
        return default_device()
    except DeviceError as error:
        reason = str(error)
    if os.environ.get("LANEWISE_GPU_REQUIRED"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def smollm2():
    """The name of a real language model. As with the zoo, it must be at hand in CI."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        with opened(name):
            return name
    except Error as error:
        (pytest.fail if os.environ.get("LANEWISE_ZOO_REQUIRED") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """`tiny_model(family)` is a language model's folder, and with a weight type its GGUF file."""
    pytest.importorskip("tokenizers")
    from tests.formats.language import tiny

    return partial(tiny.model, tmp_path_factory.mktemp("language"))
