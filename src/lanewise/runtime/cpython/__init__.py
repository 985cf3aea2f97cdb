"""All that knows CPython: the entry, its arguments, and the GIL."""
