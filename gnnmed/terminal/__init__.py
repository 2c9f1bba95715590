"""What the commands share: printing, progress and being stopped."""
