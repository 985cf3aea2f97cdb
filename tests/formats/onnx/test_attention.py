"""Attention with hidden keys and hidden rows, spelled out or as one operator."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import lanewise as lw
from lanewise.bench import peers
from tests.formats.onnx.models import Fed, check_with_peer, floats, from_text, one_node
from tests.support import assert_close

F, I32 = np.float32, np.int32
LOWEST = float(np.finfo(F).min)
#: The first sequence is padded on the left, and the second is all padding.
KEPT = I32([[0, 0, 1, 1, 1], [0, 0, 0, 0, 0]])


def spoiled(x, where, value=np.nan):
    x = x.copy()
    x[where] = value
    return x


@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize(
    "masking",
    [
        "t = Where(earlier, s, fill) masked = Where(kept, t, fill)",
        "t = Where(earlier, s, fill) bias = Where(kept, zero, fill) masked = Add(t, bias)",
        "b = Where(earlier, zero, fill) t = Add(s, b) n = Not(kept) masked = Where(n, fill, t)",
    ],
)
def test_spelled_out_masks_keep_their_meaning(masking, fill):
    text = f"""g (float[2, n, 4] q, float[2, 5, 4] k, float[2, 5, 4] v, bool[2, 1, 5] kept,
        bool[n, 5] earlier) => (float[2, n, 4] y) {{
        kt = Transpose<perm=[0, 2, 1]>(k) s = MatMul(q, kt) {masking}
        w = Softmax(masked) y = MatMul(w, v) }}"""
    # Quarters, so that a sum with the fill rounds alike in any order.
    q, k, v = (np.round(4 * floats(2, 5, 4)) / 4 for _ in "qkv")
    kept, earlier = KEPT[:, None] > 0, np.tri(5, dtype=bool)
    feed = {"q": q, "k": k, "v": v, "kept": kept, "earlier": earlier}
    hidden = feed | {"k": spoiled(spoiled(k, np.s_[0, 1]), np.s_[1, 4], 1e30)}
    alone = hidden | {"q": q[:, 2:3], "earlier": earlier[2:3]}
    data = from_text(text, fill=F(fill), zero=F(0))
    check_with_peer(data, feed, hidden, alone, feed | {"v": spoiled(v, np.s_[0, 0, 1])})


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize(
    ("hiding", "attributes"),
    [
        ((np.tile(np.arange(5) < 3, (3, 1)),), {"softcap": 2.0}),
        ((None, None, None, Fed(np.int64([3, 0]))), {}),
        ((), {"is_causal": 1}),
    ],
)
def test_hidden_keys_of_the_standard_operator_have_no_effect(queries, hiding, attributes):
    hiding = [x[:queries] if isinstance(x, np.ndarray) else x for x in hiding]
    q, k, v = floats(2, 4, queries, 4), floats(2, 2, 5, 4), floats(2, 2, 5, 3)
    data, feed = one_node("Attention", q, Fed(k), Fed(v), *hiding, version=24, **attributes)
    (expected,) = peers.results("onnxruntime", data, feed)
    feed |= {"x1": spoiled(k, np.s_[:, :, 3:]), "x2": spoiled(v, np.s_[:, :, 3:], np.inf)}
    assert_close(lw.load(data, fallback=False).run(feed)["y"], expected)


@pytest.mark.parametrize("queries", [1, 2])
def test_a_nan_that_is_seen_is_not_taken_for_a_hidden_row(queries):
    k, mask = spoiled(floats(3, 1, 5, 4), np.s_[0, 0, 2]), np.zeros((3, 1, queries, 5), F)
    operands = floats(3, 1, queries, 4), Fed(k), Fed(floats(3, 1, 5, 4)), spoiled(mask, 1, -np.inf)
    check_with_peer(*one_node("Attention", *operands, version=24))


def test_a_short_mask_hides_the_other_keys_of_an_open_length():
    text = """g (float[1, 1, 1, 2] q, float[1, 1, n, 2] k) => (float[1, 1, 1, 2] y) {
        y = Attention(q, k, k, mask) }"""
    model, k = lw.load(from_text(text, 24, mask=np.ones((1, 1), bool))), floats(1, 1, 3, 2)
    assert_close(model.run({"q": floats(1, 1, 1, 2), "k": k})["y"], k[:, :, :1])


@pytest.mark.parametrize(
    ("queries", "past", "mask", "bias", "level"),
    [
        (1, 0, None, None, -1e4),
        (3, 0, None, None, -1e4),
        (3, 2, None, None, -1e4),
        (7, 0, None, None, -1e4),
        (5, 0, KEPT, None, -3.0),
        (5, 0, KEPT, None, LOWEST),
        (5, 0, KEPT, None, -np.inf),
        (5, 0, I32([4, 2, 0, 5, 10, 0, 5, 10]), None, -1e4),
        (5, 0, None, np.where(KEPT[:, None, None], np.zeros((5, 5), F), F(LOWEST)), -1e4),
    ],
)
def test_unidirectional_heads(queries, past, mask, bias, level):
    cache = [Fed(floats(2, 2, past, 4)) if past else None for _ in "kv"]
    operands = floats(2, queries, 8), Fed(floats(2, 5, 8)), Fed(floats(2, 5, 8)), None, mask, bias
    attributes = {"num_heads": 2, "unidirectional": 1, "mask_filter_value": level}
    name = "com.microsoft.MultiHeadAttention"
    check_with_peer(*one_node(name, *operands, *cache, outputs=("y", "k", "v"), **attributes))


def test_a_mask_of_one_column_changes_nothing():
    operands = floats(2, 5, 8), floats(8, 24), floats(24), Fed(I32([[0], [1]]))
    attributes = {"num_heads": 2, "mask_filter_value": LOWEST}
    check_with_peer(*one_node("com.microsoft.Attention", *operands, **attributes))


def grouped(q, k, v, cache, last_keys, total, *tables, **attributes):
    operands = q, Fed(k), Fed(v), Fed(cache), Fed(-cache), Fed(I32(last_keys)), Fed(I32(total))
    attributes |= {"num_heads": 2, "kv_num_heads": 1, "outputs": ("y", "k", "v")}
    return one_node("com.microsoft.GroupQueryAttention", *operands, *tables, **attributes)


@pytest.mark.parametrize("attributes", [{}, {"softcap": 0.5}, {"local_window_size": 2}])
@pytest.mark.parametrize(("queries", "last_keys"), [(1, [4, 1]), (3, [4]), (5, [4, 2])])
def test_unused_rows_of_a_cache_are_not_read(queries, last_keys, attributes):
    batch = len(last_keys)
    q, k, v = (floats(batch, queries, width) for width in (32, 16, 16))
    cache = floats(batch, 1, 8, 16)
    for at, last in enumerate(last_keys):
        cache[at, :, max(last + 1 - queries, 0) :] = k[at, last + 1 :] = v[at, last + 1 :] = np.nan
    check_with_peer(*grouped(q, k, v, cache, last_keys, 5, **attributes))


@pytest.mark.parametrize(("queries", "last"), [(1, 4), (3, 4), (5, 4)])
def test_grouped_heads_take_positions_and_a_bias(queries, last):
    q, k, v = (floats(1, queries, width) for width in (32, 16, 16))
    positions = np.int64([[3, 2, 2, 0, 7][:queries]])
    others = floats(10, 8), floats(10, 8), Fed(positions), Fed(floats(1, 2, queries, 5))
    check_with_peer(*grouped(q, k, v, floats(1, 1, 8, 16), [last], 5, *others, do_rotary=1))


def test_rotation_needs_its_tables():
    q, k = floats(1, 1, 32), floats(1, 1, 16)
    with pytest.raises(lw.ModelError, match="tables"):
        lw.load(grouped(q, k, k, floats(1, 1, 2, 16), [2], 3, do_rotary=1)[0])


@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 2, 3, 16)])
@pytest.mark.parametrize("width", [4, 8])
def test_a_part_of_each_head_is_turned(shape, width):
    operands = floats(*shape), Fed(np.int64([2])), floats(6, width), floats(6, width)
    attributes = {"num_heads": 2, "rotary_embedding_dim": 8, "interleaved": len(shape) == 4}
    check_with_peer(*one_node("com.microsoft.RotaryEmbedding", *operands, **attributes))


@pytest.mark.slow
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize(
    ("counts", "attributes"),
    [
        ([75, 30], {"is_causal": 1}),
        ([80, 0], {}),
        ([75, 30], {"is_causal": 1, "left_window_size": 9}),
        (None, {"left_window_size": 2, "right_window_size": 5}),
    ],
)
def test_lengths_and_windows_of_the_standard_operator_need_no_mask(queries, counts, attributes):
    q, k, v = floats(2, 4, queries, 4), floats(2, 2, 80, 4), floats(2, 2, 80, 3)
    operands = q, Fed(k), Fed(v), None, None, None, counts and Fed(np.int64(counts))
    data, feed = one_node("Attention", *operands, version=25, **attributes)
    model, (expected,) = lw.load(data), ReferenceEvaluator(data).run(None, feed)
    assert_close(model.run(feed)["y"], expected)
    assert not [x for x in model.steps() if x.output_shape[-1:] == (80,)]


@pytest.mark.parametrize("queries", [1, 9])
def test_heads_that_an_exporter_repeats_are_not_copied(queries):
    text = """g (float[2,6,n,4] q, float[2,2,1,5,4] k, float[2,2,1,5,4] v, float[2,6,n,5] bias)
        => (float[2,6,n,4] y) {
        ke = Expand(k, wide) kr = Reshape(ke, flat) ve = Expand(v, wide) vr = Reshape(ve, flat)
        kt = Transpose<perm=[0, 1, 3, 2]>(kr) s = MatMul(q, kt) t = Add(s, bias)
        w = Softmax(t) y = MatMul(w, vr) }"""
    data = from_text(text, wide=np.int64([2, 2, 3, 5, 4]), flat=np.int64([2, 6, 5, 4]))
    feed = {"q": floats(2, 6, queries, 4), "k": floats(2, 2, 1, 5, 4), "v": floats(2, 2, 1, 5, 4)}
    model = check_with_peer(data, feed | {"bias": floats(2, 6, queries, 5)})
    assert {step.name for step in model.steps()} == {"attention"}
