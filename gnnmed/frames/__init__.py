"""The way back from a graph's nodes to the voxels or vertices that it was built from."""
