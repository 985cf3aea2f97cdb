from dataclasses import replace

import numpy as np
import pytest

import lanewise as lw
from lanewise.api import profiling
from lanewise.cpu.roofline import Roofs
from lanewise.runtime.steps import StepInfo

ROOFS = Roofs(flops=100e9, byte_operations=400e9, bandwidths={16 << 10: 200e9, 4 << 20: 20e9})
STEP = StepInfo("conv+relu", ("CONV_2D #0",), "kernel", "convolve", (), (1, 8), 10**6, 2000, 20e-6)


def test_a_step_is_held_to_the_limit_that_binds_it(monkeypatch):
    monkeypatch.setattr(profiling, "measured_roofs", lambda *_: ROOFS)
    steps = [STEP, replace(STEP, bytes=8 << 20, seconds=1e-3), replace(STEP, name="integer_conv")]
    first, second, third = profile = profiling.Profile(steps, "avx2", 1)
    assert (first.limit, first.of_limit, first.gflops) == ("compute", 0.5, pytest.approx(50))
    assert (second.limit, second.of_limit) == ("memory", pytest.approx((8 << 20) / 20e9 / 1e-3))
    assert third.of_limit == pytest.approx(0.125)
    assert repr(profile).splitlines()[1].split() == ["0", "20.0", "50.0", "0.1", "50%", "conv+relu"]


def test_the_reference_target_has_no_limits():
    x = np.ones(3, np.float32)
    with lw.configure(target="reference"):
        (step,) = lw.trace(lw.relu, x).profile({"x": x})
    assert (step.of_limit, step.limit, step.bytes) == (None, None, 24)
