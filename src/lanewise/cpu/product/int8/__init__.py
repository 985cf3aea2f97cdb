"""The direct sum of 8-bit integers, whose inputs are first brought together in patches."""
