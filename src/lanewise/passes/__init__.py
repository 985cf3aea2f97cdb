"""Graph to graph: folding, layout and fusion. `pipeline` has their order."""
