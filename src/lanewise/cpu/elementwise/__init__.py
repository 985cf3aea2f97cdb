"""Maps: elementwise formulas and copies, for views of any strides."""
