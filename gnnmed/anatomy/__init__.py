"""The geometry of volumes, pictures and surfaces, as functions of arrays."""
