"""A core-collapse supernova in spherical symmetry."""
