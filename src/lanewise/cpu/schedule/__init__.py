"""From a graph to a program: the steps, their row pipelines, and the workspace's layout."""
