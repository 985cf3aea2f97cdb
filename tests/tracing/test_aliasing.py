"""`+=` and its like on traced values, held to NumPy."""

import numpy as np
import pytest

import lanewise as lw

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def program(text):
    """A function of `x` that starts from `h = x + 1`."""
    names = {"lw": lw, "np": np}
    exec(f"def function(x): h = x + 1; {text}", names)
    return names["function"]


@pytest.mark.parametrize(
    "text",
    [
        "g = h; h *= 2; g -= x; return g, h",
        "g = [h]; h **= 2; return g[0]",
        "h += np.float64([1, 2, 3]); return h",
        "h = h.reshape(3, 2).T; h /= 2; return h",
        "a, b = h[:, :1], h[:, 1:]; a += 5; return a, b",
        "a, b = lw.split_v(h, [1, 2], axis=1); b *= 2; return a, b",
        "a, b = lw.split_v(x, [1, 1], copy=True); a += b; return a, x",
        "g = h.flatten(), h.copy(), +h, h.astype('f4'), h[[0]], h[0, 0]; h += 1; return g",
        "s = t = x.sum(); s += 1; return s, t",
        "s = t = lw.sum(x); s += 1; return s, t",
        "s = x[0, 1]; s *= 2; return s, x",
        "n = x.argmax(); n /= 2; return n",
        "h += 1; v = h.T; return v",
        "m = k = x > 1; m &= x < 4; return k",
    ],
)
def test_a_change_in_place_is_seen_as_in_numpy(text):
    function = program(text)
    got, expected = lw.jit(function)(X), function(X.copy())
    for ours, theirs in zip(
        *(x if type(x) is tuple else (x,) for x in (got, expected)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x *= 2; return x", "an argument in place"),
        ("v = x.T[1:]; v += 1; return h", "an argument in place"),
        ("v = x[0, 0, ...]; v += 1; return h", "an argument in place"),
        ("v, _ = lw.split_v(x, [1, 1]); v += 1; return h", "an argument in place"),
        ("x[0] += 1; return h", "in place"),
        ("np.add(x, 1, out=x); return h", "can't be written into"),
        ("lw.relu(np.ones((2, 3), 'f4'), out=x); return h", "no values yet"),
        ("v = h[0]; v += 1; return h", "shares memory"),
        ("v = h.ravel(); h += 1; return v * 2", "shares memory"),
        ("v = h.T; h += 1; return v[0]", "shares memory"),
        ("a, b = h[:, :2], h[:, 1:]; a += 1; return b", "shares memory"),
        ("v = h[0]; v += h; return v", "can't become"),
        ("n = x.astype(int); n /= 2; return n", "can't become"),
    ],
)
def test_one_that_cannot_be_followed_is_refused(text, message):
    with pytest.raises(lw.ArgumentError, match=message):
        lw.jit(program(text))(X)


def test_views_that_lie_apart_are_looked_at_again_for_another_size():
    function = lw.jit(program("a, b = h[:2], h[-2:]; a += 1; return b"))
    assert function(np.zeros(4, np.float32)).tolist() == [1, 1]
    with pytest.raises(lw.ArgumentError, match="shares memory"):
        function(np.zeros(3, np.float32))
