"""Writing WGSL: shaders, their arrays, teams of threads, and elementwise formulas."""
