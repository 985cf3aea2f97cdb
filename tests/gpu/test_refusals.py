"""What the GPU can't do is an error that names it, and never a run on the CPU."""

import os
import textwrap

import numpy as np
import pytest

import lanewise as lw
from tests.processes import on_linux, python
from tests.support import noise


def printed(code, **environment):
    """By a new process, in which `attempt` prints a call's error."""
    start = """
        import sys, numpy as np, lanewise as lw
        x = np.ones(3, np.float32)
        def attempt(call, *arguments):
            try:
                call(*arguments)
            except lw.DeviceError as error:
                print(error, flush=True)
    """
    done = python(textwrap.dedent(start) + textwrap.dedent(code), check=False, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_cpu_needs_no_wgpu_and_the_gpu_names_its_extra():
    code = "sys.modules['wgpu'] = None; lw.relu(x); attempt(lw.to_device, x)"
    assert "pip install 'lanewise[gpu]'" in printed(code)


@on_linux
def test_no_adapter(device):
    hidden = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), os.devnull)
    assert "found no adapter" in printed("attempt(lw.relu, x)", LANEWISE_TARGET="gpu", **hidden)


@on_linux
@pytest.mark.slow
def test_a_forked_child_and_then_a_lost_device(device):
    code = """
        import os
        there = lw.to_device(x)
        lw.relu(x), lw.relu(x), lw.relu(there)
        if os.fork() == 0:
            attempt(lw.relu, x)
            os._exit(0)
        os.wait()
        there.device._device.destroy()
        for call in (lw.relu, lw.exp, np.asarray, lw.to_device):
            attempt(call, there), attempt(call, x)
    """
    text = printed(code, LANEWISE_TARGET="gpu")
    assert "after a fork" in text
    assert text.count(f"the device was lost ({device.name})") == 6
    assert ("RuntimeWarning: target 'gpu' is slow here" in text) == device.is_software


def test_a_tensor_past_the_devices_limit(device):
    count = device.most_bytes // 4 + 1
    calls = (
        lambda: lw.to_device(np.broadcast_to(np.float32(1), count)),
        lambda: lw.broadcast_to(lw.to_device(noise(1)), (count,)),
    )
    for call in calls:
        with pytest.raises(lw.LimitError, match=f"{4 * count} bytes is past the"):
            call()


def test_results_may_pass_that_limit_together(device, monkeypatch):
    x = noise(64)
    monkeypatch.setattr(device, "most_bytes", x.nbytes)
    with lw.configure(target="gpu"):
        results = lw.jit(lambda x: (x + 1, x * 2))(x)
    np.testing.assert_array_equal(results, [x + 1, x * 2])


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda x: lw.cumsum(x, 0), "cumulative_sum of float32"),
        (lw.sin, "sin of float32"),
        (lw.jit(lambda x: lw.gather(x, [0, 5])), "gather of float32"),
        (lambda x: lw.relu(x.astype(float)), "relu of float64"),
        (lw.jit(lambda x: (lw.argmax(x), lw.cos(x))), "arg_max of float32, cos of float32"),
    ],
)
def test_operators_without_a_kernel(device, call, named):
    with lw.configure(target="gpu"), pytest.raises(lw.UnsupportedError, match=named):
        call(noise(5))


@pytest.mark.parametrize(
    ("file", "named"),
    [("tiny_kws_int8.tflite", "of int8"), ("micro_mnist_lstm_f32.tflite", "state that is kept")],
)
def test_models_without_kernels(device, zoo, file, named):
    with pytest.raises(lw.UnsupportedError, match=f"no kernel for .*{named}"):
        lw.load(zoo(file), target="gpu")


def test_tuning(device):
    with lw.configure(target="gpu"), pytest.raises(lw.UnsupportedError, match="only in float32"):
        lw.tune(lw.trace(lw.relu, noise(3)), [{"x": noise(3)}])


def test_a_language_model_is_refused_before_it_is_opened():
    with pytest.raises(lw.UnsupportedError, match="target 'gpu' has no kernels for a language"):
        lw.LanguageModel("absent.gguf", target="gpu")


def test_loops_that_the_software_driver_would_cut_short(device):
    if not device.is_software:
        pytest.skip("only the software driver limits its loops")
    with pytest.raises(lw.UnsupportedError, match="longer loops"):
        lw.max_pool2d(lw.to_device(np.zeros((1, 1400, 1400, 1), np.float32)), 1400)
