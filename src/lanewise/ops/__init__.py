"""What each operator means: its shape rule, NumPy reference and vector formula."""
