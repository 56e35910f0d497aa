"""A core-collapse supernova in spherical symmetry."""

__all__: list[str] = []
