"""Per-patient gradients, clipping, noise, accounting and masks."""
