"""The checksum's kernel against its definition, and the changes that it must show."""

import numpy as np
import pytest

from lanewise.ops.checksum import ROWS, WORDS, Checksum
from tests.support import TARGETS, check, noise


@pytest.mark.parametrize("target", TARGETS)
def test_kernel(target):
    words = noise(ROWS + 3, WORDS).view(np.uint32)
    check(lambda b, x: b.apply(Checksum(), x), words, target=target, tolerance=0)


def test_changes_that_a_plain_sum_would_miss():
    x = noise(8, WORDS)
    sums = [Checksum().reference(y.view(np.uint32)) for y in (x, -x, x[::-1], x * 2, x * 0)]
    assert all(len(set(column)) == len(sums) for column in np.concatenate(sums).T)
