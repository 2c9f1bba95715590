"""Federated graph neural networks with patient-level differential privacy."""

import os

# Read when torch is first imported. By default its idle threads spin 300,000 times before they
# sleep, which makes a study ten times as slow on a machine that has any other work to do.
os.environ.setdefault("GOMP_SPINCOUNT", "300")

# glibc hands freed memory back to the system until it has seen one block of this size freed. Every
# training step would then fault its pages in again, which can take as long as the arithmetic.
bytes(31 << 20)
