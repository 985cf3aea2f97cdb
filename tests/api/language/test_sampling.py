import numpy as np
import pytest
from numpy.testing import assert_allclose

import lanewise as lw
from lanewise.api.language.sampling import Sampler
from tests.support import rng

SHARES = np.array([0.4, 0.3, 0.2, 0.1])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "expected"),
    [
        (1, None, None, SHARES),
        (0.5, 0, 1, SHARES**2),
        (1, 3, 1, [4, 3, 2, 0]),
        (1, 40, 0.65, [4, 3, 0, 0]),
        (1, 3, 0.75, [4, 3, 0, 0]),
        (1, 40, 0, [1, 0, 0, 0]),
        (1e-320, 40, 1, [1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_share(temperature, top_k, top_p, expected):
    sample, logits = Sampler(temperature, top_k, top_p, 0), np.log(SHARES[::-1]).astype("f")
    counts = np.bincount([sample(logits) for _ in range(2000)], minlength=4)[::-1]
    assert_allclose(counts / 2000, np.divide(expected, np.sum(expected)), atol=0.03)
    assert (counts > 0).tolist() == [x > 0 for x in expected]


def test_top_k_of_a_large_vocabulary_is_exact():
    logits = rng.standard_normal(5000, np.float32)
    logits[[3, 1027, 4999]] = 9  # Two share a pile, and one is in none.
    sample = Sampler(1e9, 12, 1, 0)
    assert {sample(logits) for _ in range(300)} == set(logits.argsort()[-12:])


def test_nan_is_an_error():
    with pytest.raises(lw.ModelError, match="logit of nan"):
        Sampler(0, 40, 1, None)(np.float32([1, np.nan]))
