"""One file for each rule. Its `apply(graph)` edits one graph, and says how often it did."""
