from pathlib import Path

import numpy as np

from tests.api.test_precision import NETWORK, SAMPLES


def test_a_recipe_goes_from_tune_to_the_other_commands(lanewise):
    Path("net.onnx").write_bytes(NETWORK)
    Path("samples/.git").mkdir(parents=True)
    Path("samples/.git/HEAD").write_text("no sample")
    for at, sample in enumerate(SAMPLES[:3]):
        np.savez(f"samples/{at}.npz", **sample)
    report = lanewise.json("tune", "net.onnx", "samples", "--tolerance", 0.1, "-o", "recipe.json")
    assert (report["samples"], len(report["layers"])) == (3, 2)
    steps = lanewise.json("inspect", "net.onnx", "--precision", "recipe.json")["steps"]
    assert report["layers"]["MatMul 'second'"]["arithmetic"] in steps[-1]["name"]
    assert "another model" in lanewise.error(
        "run", "colours.tflite", "red.png", "--precision", "recipe.json"
    )


def test_pictures_for_a_model_that_cannot_gain(lanewise):
    assert "no layer can be narrowed" in lanewise("tune", "colours.tflite", "red.png", "blue.png")


def test_bad_arguments(lanewise):
    assert "no samples" in lanewise.error("tune", "colours.tflite")
    assert "positive" in lanewise.error("tune", "colours.tflite", "red.png", "--tolerance", 0)
    assert "something else" in lanewise.error("tune", "colours.tflite", "red.png", "-o", "blue.png")
