import numpy as np
import pytest

from lanewise.passes.patterns.attention import find_attention
from tests.passes.spelling import normal, operators_after

LOWEST = float(np.finfo(np.float32).min)
SEEN = np.tri(5, 7, 2, dtype=bool)


def arrays():
    return normal((2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 6), (2, 1, 1, 7))


def bert(q, k, v, mask):
    return (q @ k.swapped() / 2 + mask).softmax() @ v


def gpt2(q, k, v, mask):
    return ((q @ k.swapped() / 2).where(SEEN, LOWEST) + mask).softmax() @ v


def whisper(q, k, v, mask):
    q, k, v = (x.reshape(6, *x.tensor.shape[2:]) for x in (q, k, v))
    scores = ((q @ k.swapped()).reshape(2, 3, 5, 7) + mask).reshape(6, 5, 7)
    return scores.softmax().reshape(2, 3, 5, 7).reshape(6, 5, 7) @ v


def torch_with_a_hidden_row(q, k, v, mask):
    hidden = np.where(np.tri(5, 7, -1), 0, -np.inf).astype(np.float32)
    weights = ((q * 0.7) @ (k.swapped() * 0.7) + hidden).softmax()
    return weights.where(weights.is_nan(), 0.0, keep=False) @ v


def filled(q, k, v, mask):
    return (q @ k.swapped() + mask).where(~SEEN, -3.0, keep=False).softmax() @ v


@pytest.mark.parametrize("spelling", [bert, gpt2, whisper, filled, torch_with_a_hidden_row])
def test_spellings(spelling):
    names = operators_after(find_attention, spelling, *arrays())
    assert "attention" in names
    assert not {"softmax", "matmul", "multiply", "transpose"} & set(names)


def test_heads_may_share_their_keys():
    operands = normal((3, 5, 4), (7, 4), (1, 7, 6), (7,))
    assert operators_after(find_attention, bert, *operands) == ["attention"]


def weights_are_wanted(q, k, v, mask):
    weights = (q @ k.swapped()).softmax()
    return weights @ v, weights


@pytest.mark.parametrize(
    "spelling",
    [
        weights_are_wanted,
        lambda q, k, v, mask: (q @ k.swapped()).softmax(-2) @ v,
        lambda q, k, v, mask: ((q @ k.swapped() + mask) * 2).softmax() @ v,
        lambda q, k, v, mask: (q @ k.swapped()).where(SEEN, mask.tensor).softmax() @ v,
        lambda q, k, v, mask: (q @ k.swapped() * 0).softmax() @ v,
        lambda q, k, v, mask: (q @ k.swapped()).reshape(2, 3, 7, 5).softmax() @ q,
    ],
)
def test_near_misses_stay(spelling):
    assert "attention" not in operators_after(find_attention, spelling, *arrays())
