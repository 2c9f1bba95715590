"""One patient's arrays to graphs, one builder a file."""
