"""Energy to solution, from the counters that the hardware keeps. Nothing here is an estimate.

`counters` finds them, `meter` reads them around some work and sums over ranks, and `wording` says
the result to people.
"""

from triga.cli.energy.meter import Meter
from triga.cli.energy.wording import lines

__all__ = ["Meter", "lines"]
