"""The operators that onnxruntime-genai's builder writes, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import lanewise as lw
from lanewise.bench import peers
from tests.formats.onnx.models import (
    Fed,
    check_with_peer,
    floats,
    integers,
    one_node,
    unoptimised_session,
)
from tests.support import assert_close

F, I32, U = np.float32, np.int32, np.uint8
TABLES = floats(64, 8), floats(64, 8)
STATE = ("y", "state")


def grouped(queries, last_keys, *more, capacity=8, cache="f4", keys=None, **attributes):
    """`more` are the operands from the tables on."""
    batch, dtype = len(last_keys), "f2" if cache == "f2" else "f4"
    keys = queries if keys is None else keys
    q, k, v = (floats(batch, *x).astype(dtype) for x in ((queries, 64), (keys, 32), (keys, 32)))
    shape = (batch, 2, capacity, 8 if cache == "u1" else 16)
    pasts = (floats(*shape) if cache[0] == "f" else integers(cache, *shape) for _ in "kv")
    operands = q, Fed(k), Fed(v), *(Fed(x.astype(cache)) for x in pasts), Fed(I32(last_keys))
    attributes = {"num_heads": 4, "kv_num_heads": 2, "outputs": ("y", "k", "v"), **attributes}
    total = I32(max(last_keys) + 1)
    return one_node("com.microsoft.GroupQueryAttention", *operands, total, *more, **attributes)


def quantised(cache, kind, scale):
    kinds = {"k_quant_type": kind, "v_quant_type": kind}
    bits = 4 if cache == "u1" else 8
    return (*[None] * 5, scale, 2 * scale), {"cache": cache, "kv_cache_bit_width": bits, **kinds}


@pytest.mark.slow
@pytest.mark.parametrize("queries", [1, 6])
@pytest.mark.parametrize(
    ("more", "attributes"),
    [
        ((*[None] * 4, floats(4)), {"softcap": 0.5, "local_window_size": 2}),
        ((), {"smooth_softmax": 1}),
        ((), {"causal": 0}),
        (TABLES, {"do_rotary": 1, "keys": 0, "capacity": 6}),
        ([x.astype("f2") for x in TABLES], {"do_rotary": 1, "cache": "f2"}),
        quantised("i1", "PER_TENSOR", F([0.01])),
        quantised("u1", "PER_CHANNEL", floats(1, 2, 1, 16, low=0.05, high=0.2)),
    ],
)
def test_forms_of_grouped_attention(queries, more, attributes):
    data, feeds = grouped(queries, [5], *more, **attributes)
    model = check_with_peer(data, feeds, tolerance=1e-3 if "f2" in attributes.values() else 1e-5)
    assert {step.runs_on for step in model.profile(feeds, repeats=1)} == {"kernel"}


@pytest.mark.parametrize("kind", [1, 2])
def test_scores_and_weights_are_given_on_request(kind):
    more = None, None, None, floats(1, 4, 3, 6), floats(4)
    attributes = {"qk_output": kind, "softcap": 2.0, "local_window_size": 3}
    check_with_peer(*grouped(3, [5], *more, outputs=("y", "k", "v", "qk"), **attributes))


@pytest.mark.parametrize(("queries", "total", "kept"), [(1, 7, 4), (1, 6, 6), (8, 20, 5)])
def test_a_sliding_cache_keeps_the_last_positions(queries, total, kept):
    attributes = {"capacity": 6, "do_rotary": 1, "sliding_window_cache": 1, "local_window_size": 4}
    bias = floats(1, 4, queries, total)
    data, feeds = grouped(queries, [total - 1], *TABLES, None, bias, **attributes)
    (y, *caches), (expected, *theirs) = (
        lw.load(data)(*feeds.values()),
        peers.results("onnxruntime", data, feeds),
    )
    assert_close(y, expected)
    assert_close(np.array(caches)[..., :kept, :], np.array(theirs)[..., :kept, :])


def test_padded_chunks_of_queries():
    counts, last_keys = [2, 3, 0], [4, 2, 7]
    more = *TABLES, *[None] * 7, Fed(I32(counts))
    data, feeds = grouped(3, last_keys, *more, capacity=12, do_rotary=1)
    ours, theirs = lw.load(data)(*feeds.values()), peers.results("onnxruntime", data, feeds)
    for at, (count, last) in enumerate(zip(counts, last_keys, strict=True)):
        assert_close(ours[0][at, :count], theirs[0][at, :count])
        assert_close(ours[1][at, :, : last + 1], theirs[1][at, :, : last + 1])


def test_queries_and_keys_are_normalised_before_they_turn():
    weights = floats(16), floats(16)
    data, feeds = grouped(3, [5], *TABLES, *[None] * 5, *weights, do_rotary=1, k_norm_epsilon=0.5)
    normal = dict(feeds)
    for name, weight, epsilon in zip(("x0", "x1"), weights, (1e-6, 0.5), strict=True):
        x = feeds[name].reshape(1, 3, -1, 16)
        scaled = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + F(epsilon)) * weight
        normal[name] = scaled.reshape(1, 3, -1)
    plain, _ = grouped(3, [5], *TABLES, do_rotary=1)
    assert_close(lw.load(data)(*feeds.values())[0], peers.results("onnxruntime", plain, normal)[0])


def test_a_length_past_the_cache_is_an_error():
    data, feeds = grouped(1, [5])
    with pytest.raises(lw.ArgumentError, match="fit the cache"):
        lw.load(data).run(feeds | {"x5": I32([8])})


@pytest.mark.slow
@pytest.mark.parametrize(("queries", "total"), [(40, 40), (1, 50)])
def test_sparse_attention(queries, total):
    q, k, v = (floats(2, queries, heads * 16) for heads in (4, 2, 2))
    rows = I32([[0, 1, 3, 5, 8], [0, 1, 2, 5, 8]])
    columns = I32([[0, 0, 1, 1, 2, 1, 2, 3], [0, 1, 0, 1, 2, 0, 2, 3]])
    caches = (Fed(floats(2, 2, 64, 16)) for _ in "kv")
    data, feeds = one_node(
        "com.microsoft.SparseAttention", q, Fed(k), Fed(v), *caches, rows, columns, I32(total),
        Fed(I32([total] * 2)), *TABLES, num_heads=4, kv_num_heads=2, sparse_block_size=16,
        do_rotary=1, outputs=("y", "k", "v"),
    )  # fmt: skip
    session = unoptimised_session(data)
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y")
    binding.bind_ortvalue_output("k", values["x3"])
    binding.bind_ortvalue_output("v", values["x4"])
    session.run_with_iobinding(binding)
    assert_close(lw.load(data)(*feeds.values())[0], binding.copy_outputs_to_cpu()[0])


def form(operator, *operands, tolerance=1e-5, **attributes):
    return pytest.param(operator, operands, attributes, tolerance, id=operator)


def experts(size=48, **attributes):
    layers = floats(4, size, 32), floats(4, size), floats(4, 32, 48), floats(4, 32)
    return form("MoE", floats(2, 7, 32), Fed(3 * floats(14, 4)), *layers, k=2, **attributes)


def low_bit_experts(bits, block, has_zeros, *more, **attributes):
    def layer(outputs, depth):
        *outer, last = (4, outputs, depth // block) if block else (4, outputs)
        zeros = integers(U, *outer, -(-last * bits // 8)) if has_zeros else None
        scales = floats(*outer, last) / 2**bits
        return integers(U, 4, outputs, depth * bits // 8), scales, floats(4, outputs), zeros

    first, last = layer(128, 32), layer(32, 64)
    return form(
        "QMoE", floats(9, 32), Fed(3 * floats(9, 4)), *first[:3], *last[:3], None, None, None,
        first[3], last[3], None, *more, k=2, expert_weight_bits=bits, activation_type="swiglu",
        swiglu_fusion=1, **{"block_size": block} if block else {}, **attributes,
    )  # fmt: skip


def linear(rule, q_heads, k_heads, heads, decays, betas):
    state = Fed(floats(2, heads, 8, 70)) if decays != 1 else None
    decay = Fed(floats(2, 5, heads * decays, high=0)) if decays else None
    beta = Fed(floats(2, 5, betas, low=0)) if betas else None
    q, k, v = (floats(2, 5, size) for size in (q_heads * 8, k_heads * 8, heads * 70))
    return form(
        "LinearAttention", q, Fed(k / 2), Fed(v), state, decay, beta, q_num_heads=q_heads,
        kv_num_heads=heads, update_rule=rule, outputs=STATE,
    )  # fmt: skip


def multimodal(**attributes):
    operands = floats(2, 3, 32), Fed(integers(np.int64, 3, 2, 3, low=0, high=60)), *TABLES
    return form("MRotaryEmbedding", *operands, num_heads=2, mrope_section=[5, 2, 1], **attributes)


FORMS = [
    experts(activation_type="gelu"),
    experts(activation_type="silu", normalize_routing_weights=1),
    experts(96, activation_type="swiglu", swiglu_fusion=1, activation_alpha=1.7,
            activation_beta=1.0, swiglu_limit=1.0),
    low_bit_experts(4, 32, False),
    low_bit_experts(4, 32, True, accuracy_level=4, tolerance=2e-2),
    low_bit_experts(8, 0, True),
    low_bit_experts(2, 16, True, Fed(floats(9, 4, low=0.1)), normalize_routing_weights=1),
    form("CausalConvWithState", floats(2, 6, 5), floats(6, 1, 3), floats(6), Fed(floats(2, 6, 4)),
         dilation=2, activation="silu", outputs=STATE),
    form("CausalConvWithState", floats(2, 1, 2, 3), floats(6, 1, 4), channels_last=1,
         outputs=STATE),
    linear("linear", 2, 2, 2, 0, 0),
    linear("gated", 4, 2, 2, 8, 0),
    linear("delta", 2, 2, 2, 0, 1),
    linear("gated_delta", 2, 2, 4, 1, 4),
    form("LinearAttentionGate", floats(2, 3, 4), floats(4), floats(4), Fed(floats(2, 3, 4)),
         outputs=("decay", "beta")),
    form("GatedRMSNorm", floats(2, 3, 8), floats(4), Fed(floats(2, 3, 8))),
    form("GatedAdd", floats(2, 3, 8), Fed(floats(2, 3, 8)), Fed(floats(2, 3, 1))),
    multimodal(),
    multimodal(mrope_layout=1, interleaved=1, scale=2.0),
]  # fmt: skip


@pytest.mark.parametrize("target", [pytest.param(None, marks=pytest.mark.slow), "reference"])
@pytest.mark.parametrize(("operator", "operands", "attributes", "tolerance"), FORMS)
def test_an_operator_agrees_with_onnx_runtime(operator, operands, attributes, tolerance, target):
    data, feeds = one_node(f"com.microsoft.{operator}", *operands, **attributes)
    check_with_peer(data, feeds, tolerance=tolerance, target=target)
