"""Standard operators where their spec is silent, or easy to misread: ONNX Runtime decides."""

import numpy as np
import pytest

import lanewise as lw
from tests.formats.onnx.models import Fed, check_with_peer, floats, from_text, one_node

NAN, INF = np.nan, np.inf


def check(operator, *operands, **options):
    check_with_peer(*one_node(operator, *operands, **options))


def on_rows(node, opset=19):
    return from_text(f"g (float[1, 2, n] x) => (float[] y) {{ y = {node}(x) }}", opset)


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("MaxPool<kernel_shape=[3], strides=[3]>", 12),
        ("MaxPool<kernel_shape=[5], strides=[4], pads=[1, 0]>", 12),
        ("LpPool<kernel_shape=[2], strides=[3], dilations=[2]>", 18),
        ("AveragePool<kernel_shape=[3], strides=[3]>", 11),
        ("AveragePool<kernel_shape=[3], strides=[3], count_include_pad=1>", 11),
        ("AveragePool<kernel_shape=[3], strides=[3], count_include_pad=1>", 19),
    ],
)
def test_a_window_that_is_larger_than_the_input(node, opset):
    feeds = [{"x": floats(1, 2, n)} for n in (7, 2, 1)]
    check_with_peer(on_rows(node, opset), *feeds)


def test_a_window_that_is_larger_than_what_data_leaves():
    model = from_text("""g (float[1, 2, 6] x, bool[6] kept) => (float[] y) {
        some = Compress<axis=2>(x, kept)
        y = AveragePool<kernel_shape=[3], strides=[3]>(some)
    }""")
    check_with_peer(model, *({"x": floats(1, 2, 6), "kept": np.arange(6) < n} for n in (1, 2, 6)))


@pytest.mark.parametrize("pads", ["", ", pads=[0, 0]", ", pads=[1, 1]", ', auto_pad="VALID"'])
def test_a_dilated_average_does_not_count_what_is_past_its_padding(pads):
    sliding = "kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1"
    model = on_rows(f"AveragePool<{sliding}, count_include_pad=1{pads}>")
    check_with_peer(model, *({"x": floats(1, 2, n)} for n in (2, 7, 8)))


def test_the_average_of_only_padding_is_zero():
    check("AveragePool", floats(1, 2, 1), kernel_shape=[2], dilations=[2], pads=[1, 1])


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
def test_automatic_padding_with_a_stride_longer_than_the_window(side):
    node = f'Conv<strides=[6], auto_pad="SAME_{side}">(x, w)'
    model = from_text(f"g (float[1, 2, n] x) => (float[] y) {{ y = {node} }}", w=floats(3, 2, 2))
    pool = on_rows(f'AveragePool<kernel_shape=[2], strides=[6], auto_pad="SAME_{side}">')
    for data in (model, pool):
        check_with_peer(data, *({"x": floats(1, 2, n)} for n in range(7, 13)))


def test_automatic_padding_allows_for_dilation_as_the_spec_says():
    model = on_rows('MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">')
    x = np.tile(np.float32([1, 2, 3, 4, 5]), (1, 2, 1))
    assert lw.load(model)(x)[0, 0].tolist() == [3, 4, 5, 4, 5]


@pytest.mark.parametrize("reduction", ["add", "mul"])
@pytest.mark.parametrize("operator", ["ScatterElements", "ScatterND"])
def test_a_scatter_combines_bools_logically(operator, reduction):
    places = np.array([0, 1, 2, 3, 0]).reshape((-1, 1) if operator == "ScatterND" else -1)
    x, updates = np.array([1, 1, 0, 0], bool), np.array([1, 0, 1, 0, 1], bool)
    check(operator, x, Fed(places), Fed(updates), reduction=reduction)


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float64])
def test_a_triangle_of_any_type(dtype):
    check("Trilu", np.ones((2, 3, 4), dtype), np.array(1), upper=0)


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("last", [0, 1])
def test_a_nan_is_the_extreme_only_if_it_comes_first(operator, axis, last):
    x = floats(19, 19).round(1)
    x[[0, 3, 5, 18], [4, 0, 7, 18]] = NAN
    check(operator, x, axis=axis, select_last_index=last)


def test_a_nan_wins_a_maximum_wherever_it_lies():
    """In ONNX Runtime that depends on its place."""
    x = np.where(np.eye(5), NAN, 1).astype(np.float32)[None]
    for data, _ in (one_node("GlobalMaxPool", x), one_node("MaxPool", x, kernel_shape=[5])):
        assert np.isnan(lw.load(data)(x)).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("limits", [(None, None), (0, None), (None, 6)])
def test_an_absent_limit_stops_infinities(dtype, limits):
    limits = [None if x is None else dtype(x) for x in limits]
    data, feeds = one_node("Clip", x := np.array([NAN, INF, -INF, -1, 7], dtype), *limits)
    assert np.isfinite(check_with_peer(data, feeds)(x)[1:]).all()


@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_power_of_a_half_is_not_quite_a_root(exponent):
    check("Pow", np.float32([-INF, -4, -0.0, 0, 4, INF, NAN]), np.float32(exponent))


def test_an_exponent_is_not_rounded_to_float16():
    check("Pow", np.float16([-1, -1]), np.array([2049, 2050]))


@pytest.mark.parametrize("rows", ["x", "some"])
def test_the_mean_of_nothing_is_zero(rows):
    text = f"""g (float[n, 3] x, bool[n] kept) => (float[] y) {{
        some = Compress<axis=0>(x, kept)
        y = ReduceMean<axes=[0]>({rows})
    }}"""
    feeds = ({"x": floats(n, 3), "kept": np.arange(n) > 1} for n in (5, 2, 0))
    check_with_peer(from_text(text, 13), *feeds)


@pytest.mark.parametrize("count", [2, 5])
def test_a_condition_of_another_length_than_its_axis(count):
    check("Compress", floats(3, 2), Fed(np.ones(count, bool)), axis=0)


def test_hardmax_of_an_empty_axis():
    check("Hardmax", floats(3, 0))


def test_shrink_of_integers():
    check("Shrink", np.arange(-5, 6, dtype=np.int8), lambd=1.5, bias=1.5)


def test_without_a_limit_on_scores_a_box_of_minus_infinity_is_kept():
    boxes = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
    check("NonMaxSuppression", boxes, Fed(np.float32([[[-INF, 0.5]]])), np.array([9]))


def test_no_searches_of_an_empty_axis():
    check("ArgMin", floats(0, 0, 2), axis=0, keepdims=0)
