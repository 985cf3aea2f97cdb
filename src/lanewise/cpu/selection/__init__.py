"""Picking elements by their values: top-k, non-zero and non-maximum suppression."""
