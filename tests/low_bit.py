"""Random low-bit matrices."""

import numpy as np

from lanewise.ops.gguf_types import GGUF_TYPES


def random_gguf(rng, name, rows, depth):
    """Random bytes, but for the floats among them, which are small."""
    weights, record, _ = GGUF_TYPES[name]
    stored = rng.integers(256, size=(rows, depth // weights * record.itemsize), dtype="u1")
    for field in record.names:
        if record[field] == np.float16:
            stored.view(record)[field] = rng.normal(size=(rows, depth // weights)) / weights
    return stored
