"""The product that skips the zeros of its weights."""
