"""A matrix that is not packed, times a vector."""
