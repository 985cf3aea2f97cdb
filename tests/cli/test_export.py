from pathlib import Path

from tests.exporting.library.support import loader, needs_cc, onnx_model
from tests.support import TARGETS


@needs_cc
def test_export(lanewise):
    text = "g (float[n] x, float k) => (float[n] y) {y = Mul(x, k)}"
    Path("scale.onnx").write_bytes(onnx_model(text))
    options = ["--name", "scale", "--shape", "2", "--value", "k=3", "--target", TARGETS[-1]]
    files = lanewise.json("export", "scale.onnx", "-o", "out", *options)["files"]
    assert {Path(x["path"]) for x in files} == set(Path("out").iterdir())
    model = loader(Path("out"), "scale")["Model"]()
    assert model.inputs[0].shape == (2,)
    assert model.run({"x": [1, 2], "k": 3})["y"].tolist() == [3, 6]
    assert "NAME=NUMBER" in lanewise.error("export", "scale.onnx", "-o", "out", "--value", "j=3")
