"""The version of what a coordinator and its sites say to each other."""

PROTOCOL = 1
SAME_VERSION = "The coordinator and the sites need the same version of gnnmed."
