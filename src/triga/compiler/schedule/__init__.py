"""Decides how a kernel's loops run, in two halves.

First `reshape` rewrites each loop nest by the moves in `loops`, while accesses still have an index
for each axis. Later, each stage gets a `Schedule` of `moves` that bind its iterations to the
hardware, and `apply` has `cpu` or `gpu` carry it out. What comes out is IR for one chunk or one
item, which reads its position from inputs. `heuristics` proposes the moves of both halves.
"""
