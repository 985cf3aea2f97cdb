"""Winograd's minimal filtering, for floats and for 8-bit integers."""
