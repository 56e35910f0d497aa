"""The signals that Hydro holds back between steps."""

from triga.interrupts import held

__all__ = ["held"]
