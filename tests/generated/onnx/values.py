"""The values that a file is run on: ordinary ones, and those that rewrites tend to get wrong."""

import numpy as np

FINITE = ("plain", "offset", "zeros", "wide", "spike", "whole")
NOT_FINITE = ("nan", "infinite")
#: The air's pressure in pascals: data that lies far from zero, beside its spread.
OFFSET = 101325.0


def drawn(rng, palette, shape, dtype):
    if dtype.kind == "b":
        return rng.random(shape) < rng.choice([0, 0.2, 0.5, 0.5, 1])
    if dtype.kind in "iu":
        return _integers(rng, palette, shape, np.iinfo(dtype))
    x = np.array(rng.standard_normal(shape))
    # The runtime rounds to float16 at steps of its own choosing, so they must not overflow.
    is_half = dtype == np.float16
    match palette:
        case "offset":
            x += offset_for(dtype)
        case "zeros":
            x *= _patches(rng, shape)
        case "wide":
            x *= 10 ** rng.uniform(*((-2, 1.5) if is_half else (-6, 6)), shape)
        case "spike":
            _sprinkle(rng, x, [300, -300] if is_half else [1e9, -1e9])
        case "whole":
            x = np.round(4 * x) / 2
        case "nan":
            _sprinkle(rng, x, [np.nan])
        case "infinite":
            _sprinkle(rng, x, [np.inf, -np.inf])
    return x


def offset_for(dtype):
    return 300.0 if dtype == np.float16 else OFFSET


def _integers(rng, palette, shape, limits):
    if palette not in ("wide", "spike"):
        return rng.integers(max(limits.min, -9), 10, shape)
    x = np.array(rng.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True))
    _sprinkle(rng, x, np.array([limits.min, limits.max, 0], limits.dtype))
    return x


def _patches(rng, shape):
    """Ones, with a slab of zeros along each of some axes."""
    mask = np.ones(shape)
    for axis, size in enumerate(shape):
        start = rng.integers(size + 1)
        if size > 1 and rng.random() < 0.7:
            np.moveaxis(mask, axis, 0)[start : start + (size + 1) // 2] = 0
    return mask


def _sprinkle(rng, x, choices):
    if x.size:
        places = rng.integers(x.size, size=rng.integers(1, 4))
        x.flat[places] = rng.choice(choices, len(places))
