"""Gathers and scatters, whose positions come from data."""
