"""Federated graph neural networks with patient-level differential privacy."""
