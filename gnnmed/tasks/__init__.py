"""Loss, outputs and metrics for each kind of target."""
