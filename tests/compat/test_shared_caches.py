"""An output that is bound to the input which it updates is written in place."""

import numpy as np
import onnxruntime
import pytest

import lanewise as lw
import lanewise.compat.onnxruntime as ort
from tests.formats.onnx.models import floats, from_text, parsed
from tests.formats.tflite.models import OneOperator, given
from tests.support import assert_close

DECODER = """g (float[1,s,64] x, int64[1,t] mask, float[1,1,p,16] pk, float[1,1,p,16] pv)
    => (float[1,s,32] y, float[1,1,t,16] k, float[1,1,t,16] v) {
    count = ReduceSum<keepdims=0>(mask, one) index = Sub(count, one) last = Cast<to=6>(index)
    shape = Shape(mask) length = Gather(shape, axis) total = Cast<to=6>(length)
    y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
        x, , , pk, pv, last, total) }"""


def decoder():
    model = parsed(DECODER, one=np.int64([1]), axis=np.int64(1))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model.SerializeToString()


def step(module, session, feed, shared, outputs):
    """`shared` names the input to which each of some outputs is bound."""
    binding = session.io_binding()
    values = {name: module.OrtValue.ortvalue_from_numpy(x) for name, x in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for name in outputs:
        if name in shared:
            binding.bind_ortvalue_output(name, values[shared[name]])
        else:
            binding.bind_output(name)
    session.run_with_iobinding(binding)
    return dict(zip(outputs, binding.copy_outputs_to_cpu(), strict=True))


@pytest.mark.parametrize("outputs", ["ykv", "vky"])
def test_a_decoder_leaves_the_rest_of_a_shared_cache_alone(outputs):
    sessions = {module: module.InferenceSession(decoder()) for module in (ort, onnxruntime)}
    caches = {
        module: {x: np.full((1, 1, 20, 16), 7, "f4") for x in ("pk", "pv")} for module in sessions
    }
    for count, total in [(9, 9), (1, 10), (1, 11), (3, 14)]:
        feed = {"x": floats(1, count, 64), "mask": np.ones((1, total), np.int64)}
        ours, theirs = (
            step(module, session, feed | caches[module], {"k": "pk", "v": "pv"}, outputs)
            for module, session in sessions.items()
        )
        for name in outputs:
            assert_close(ours[name], theirs[name])
        assert (caches[ort]["pv"][:, :, total:] == 7).all()


def test_caches_that_are_bound_crosswise_are_copied():
    feed = {"x": floats(1, 1, 64), "mask": np.ones((1, 4), np.int64)}
    feed |= {"pk": floats(1, 1, 4, 16), "pv": floats(1, 1, 4, 16)}
    session = ort.InferenceSession(decoder())
    expected = session.run(None, feed)
    results = step(ort, session, feed, {"k": "pv", "v": "pk"}, "ykv")
    for got, wanted in zip(results.values(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("read", ["new", "old"])
def test_an_input_that_is_read_after_its_update_keeps_its_value_until_then(read):
    text = f"""g (float[1,6,4] old, float[1,2,4] rows, int64[1] at) => (float[1,6,4] new, y) {{
        new = TensorScatter(old, rows, at) y = Add(new, {read}) }}"""
    session = ort.InferenceSession(from_text(text, 24))
    feed = {"old": floats(1, 6, 4), "rows": floats(1, 2, 4), "at": np.int64([3])}
    expected = session.run(None, feed)
    results = step(ort, session, feed, {"new": "old"}, ["new", "y"])
    np.testing.assert_array_equal([feed["old"], results["y"]], expected)


def test_a_prepared_model_updates_a_slice_in_place():
    cache, rows, at = floats(6, 4), floats(2, 4), np.int32([3, 0])
    operands = list(map(given, (cache, rows, at)))
    model = lw.load(
        OneOperator("DYNAMIC_UPDATE_SLICE", operands, ["float32"]).assemble().to_bytes()
    )
    expected = model(cache, rows, at)
    run = lw.prepare(model, cache, rows, at, out=cache)
    assert type(run) is type(len), "a copy is made around the native call"
    np.testing.assert_array_equal(run(), expected)
