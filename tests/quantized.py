"""What the tests of 8-bit code share."""

import numpy as np

from lanewise.lang.host import find_target
from tests.support import TARGETS

_SPECIAL = ("avx512vnni", "avx512vbmi", "avxvnni", "dotprod", "avx512bf16", "bf16")


def _plain(name):
    return "-".join([name, *filter(find_target(name).has, _SPECIAL)])


#: Each target, and again without its optional instructions for narrow numbers.
VARIANTS = tuple(dict.fromkeys([*TARGETS, *map(_plain, TARGETS)]))


def random_bytes(rng, shape, dtype):
    """A third of them are extremes, which is where sums would saturate."""
    limits = np.iinfo(dtype)
    anything = rng.integers(limits.min, limits.max + 1, shape)
    extreme = rng.choice([limits.min, limits.max], shape)
    return np.asarray(np.where(rng.random(shape) < 1 / 3, extreme, anything), dtype)
