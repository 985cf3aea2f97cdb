"""Drop-in replacements for other runtimes' Python interfaces."""

from lanewise.compat.installing import install

__all__ = ["install"]
