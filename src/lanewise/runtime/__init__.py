"""Runs compiled graphs: programs, the binder, the walker and the pool. It compiles none."""
