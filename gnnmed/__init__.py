"""Federated graph neural networks with patient-level differential privacy."""

import os

# Read when torch is first imported. By default its idle threads spin 300,000 times before they
# sleep, which makes a study ten times as slow on a machine that has any other work to do.
os.environ.setdefault("GOMP_SPINCOUNT", "300")
