"""Deals a kernel's work out: to threads and vector lanes on a CPU, to groups of items on a GPU.

`heuristics` proposes a `Schedule` of `moves` for each `nest`, and `apply` has `cpu` or `gpu` carry
it out. What comes out is IR for one chunk or one item, which reads its position from inputs.
"""
