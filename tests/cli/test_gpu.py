"""The commands take the GPU as their target, and name its adapter."""

import pytest


@pytest.fixture
def model(zoo):
    return zoo("tiny_ad_f32.tflite")


@pytest.mark.parametrize(
    "command",
    [
        ["inspect"],
        ["check"],
        ["profile", "--repeats", "1"],
        ["bench", "--repeats", "1", "--against", "litert"],
    ],
    ids=lambda command: command[0],
)
def test_on_a_model(lanewise, device, model, command):
    assert device.name in " ".join(lanewise(*command, model, "--target", "gpu").split())
    assert lanewise.json(*command, model, "--target", "gpu")["adapter"] == device.name


def test_check_says_which_operator_has_no_kernel(lanewise, device):
    assert lanewise.json("check", "max_pool2d", "--target", "gpu")["passed"]
    outcome = lanewise.attempt("check", "attention", "--target", "gpu")
    assert outcome.status != 0
    assert "no kernel for attention" in outcome.err


def test_compile_does_not_claim_to_cache(lanewise, device, model):
    assert "nothing to cache" in lanewise.attempt("compile", model, "--target", "gpu").err


def test_bench_of_an_operator(lanewise, device):
    options = ("--target", "gpu", "--repeats", "1", "--against", "copy")
    (race,) = lanewise.json("bench", "--operator", "relu", "--shape", "64", *options)["races"]
    assert (set(race["seconds"]), race["problems"]) == ({"lanewise", "copy"}, {})
