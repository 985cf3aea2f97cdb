"""Chooses each layer's arithmetic from a few samples: mixed-precision tuning."""
