"""Softmax and the norms: kernels that reduce rows and then rewrite them."""
