"""Each family of operators: its choice of tile, its shader and its lowering."""
