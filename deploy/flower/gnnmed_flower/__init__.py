"""gnnmed as a Flower app."""
