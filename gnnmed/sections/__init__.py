"""The tables of a study file that do not choose a kind."""
