"""The simulator: a whole consortium in one process."""
