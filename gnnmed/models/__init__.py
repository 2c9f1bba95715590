"""Graph models, one family a file."""
