"""Recordings of several channels, opened so that any stretch of them can be read."""
