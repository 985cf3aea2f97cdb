"""External data in the layout of Hugging Face's cache, where every file is a link."""

import os
import pickle

import numpy as np
import onnx
import pytest

import lanewise as lw
from tests.formats.onnx.models import floats, parsed

WEIGHTS, X = floats(3), floats(3)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def move(path, target):
    """Leaves a link in its place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    link(path, path.rename(target))


def download(cache, name="model.onnx", location="weights", store="blobs"):
    """The model's path, and the folder of its two blobs, `graph` and `data`."""
    model = parsed("g (float[3] x) => (float[3] y) { y = Mul(x, w) }", w=WEIGHTS)
    (weights,) = model.graph.initializer
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    repository = cache / "models--owner--name"
    blobs, path = repository / store, repository / "snapshots" / "revision" / name
    blobs.mkdir(parents=True)
    (blobs / "graph").write_bytes(model.SerializeToString())
    (blobs / "data").write_bytes(WEIGHTS.tobytes())
    link(path, blobs / "graph")
    if ".." not in location:
        link(path.parent / location, blobs / "data")
    return path, blobs


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx"])
@pytest.mark.parametrize("location", ["weights", "parts/weights"])
def test_a_model_loads_anew_from_the_plan_cache_and_from_a_pickle(tmp_path, name, location):
    path, blobs = download(tmp_path, name, location)
    models = [lw.load(path, cache=False), lw.load(path), lw.load(path)]
    pickled = pickle.dumps(models[-1])
    (blobs / "data").unlink()
    for model in (*models, pickle.loads(pickled)):
        np.testing.assert_array_equal(model(X), X * WEIGHTS)


@pytest.mark.parametrize("shared", [["data"], ["graph", "data"]])
def test_blobs_may_lie_in_the_store_that_repositories_share(tmp_path, shared):
    path, blobs = download(tmp_path)
    for name in shared:
        move(blobs / name, tmp_path / "blobs" / name[:2] / name)
    np.testing.assert_array_equal(lw.load(path)(X), X * WEIGHTS)


def test_the_cache_may_be_reached_through_a_link(tmp_path, monkeypatch):
    path, _ = download(tmp_path / "disk")
    link(tmp_path / "latest", path.parent)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(lw.load("latest/model.onnx")(X), X * WEIGHTS)


def data_elsewhere(path, blobs):
    (blobs.parent / "other" / "blobs").mkdir(parents=True)
    link(path.with_name("weights"), (blobs / "data").rename(blobs.parent / "other/blobs/data"))


def blob_leads_out(path, blobs):
    move(blobs / "data", blobs.parent / "private")


def model_is_no_link(path, blobs):
    (blobs / "graph").replace(path)


@pytest.mark.parametrize("change", [data_elsewhere, blob_leads_out, model_is_no_link])
def test_other_links_are_refused_even_if_the_model_has_loaded_before(tmp_path, change):
    path, blobs = download(tmp_path)
    lw.load(path)
    change(path, blobs)
    with pytest.raises(lw.ModelError, match="outside the model's folder"):
        lw.load(path)


@pytest.mark.parametrize("layout", [{"location": "../../blobs/data"}, {"store": "documents"}])
def test_a_link_to_the_model_does_not_open_its_neighbours(tmp_path, layout):
    with pytest.raises(lw.ModelError, match="outside the model's folder"):
        lw.load(download(tmp_path, **layout)[0])
