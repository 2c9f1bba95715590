"""What a patient contributes to a private sum, and how the total is read."""
