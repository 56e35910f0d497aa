"""Lattice QCD: gauge files, Wilson fermions, the pion, and complex Langevin dynamics.

To read it from the physics up: `su3` has the algebra, and `links` and `hopping` the kernels of the
gauge field and of the quarks. `dirac` builds the operator and its solver from those, on the
fields of `checkerboard`. `gauge`, `wilson` and `spectrum` are the front door, and
`langevin` makes configurations of its own.
"""

from triga.lattice.gauge import Gauge, load
from triga.lattice.langevin.run import Langevin
from triga.lattice.spectrum import effective_mass, pion, propagator
from triga.lattice.wilson import Wilson

__all__ = ["Gauge", "Langevin", "Wilson", "effective_mass", "load", "pion", "propagator"]
