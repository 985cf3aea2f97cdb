"""Errors, settings, the disk cache and small helpers that every other package may use."""
