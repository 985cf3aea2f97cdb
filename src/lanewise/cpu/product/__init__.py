"""Convolutions and matrix products. `choice` picks among the algorithms, each a package."""
