"""Sums, extremes and their positions, and running sums."""
