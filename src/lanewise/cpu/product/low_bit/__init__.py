"""Products with low-bit weights, which stay packed: integers of 2 to 8 bits, or 16-bit floats."""
