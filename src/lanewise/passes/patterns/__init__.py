"""Finds the operators that exporters spell out in smaller ones."""
