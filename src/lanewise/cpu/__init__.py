"""The CPU back end: for each family of operators its choices, packing, kernels and lowering."""
