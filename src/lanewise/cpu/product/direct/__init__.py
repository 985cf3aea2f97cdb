"""The direct sum, on a register tile."""
