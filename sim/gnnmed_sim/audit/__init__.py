"""Attacks on a simulated study, which test its privacy claim from the outside."""
