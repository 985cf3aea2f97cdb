"""Model files to graphs, with every check of the file."""
