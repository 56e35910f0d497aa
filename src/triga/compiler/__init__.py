"""Python source to C, CUDA C or OpenCL C text. Nothing here knows a device.

    frontend   interprets the kernel on stand-ins, and emits scalar IR
    analysis   finds what a launch touches, which checks it needs, and whether it races
    arrays     fuses its whole-array statements, and gives memory to their temporaries
    transform  simplifies it, marks its reductions, and cuts it into stages or phases
    lower      spells out what a target lacks
    schedule   deals the work to threads and lanes, or to groups and items
    emit       prints it

`pipeline` lists the passes, and `array_program` is the way in.
"""

from triga.compiler.analysis.launch import Analysis
from triga.compiler.array_program import ArrayProgram, Shaped, specialise
from triga.compiler.arrays.placement import RoomError
from triga.compiler.emit.maths import vector_symbols
from triga.compiler.program import Program
from triga.compiler.reports import STATUS_BYTES
from triga.compiler.specialisation import Specialisation, Translated

__all__ = [
    "STATUS_BYTES",
    "Analysis",
    "ArrayProgram",
    "Program",
    "RoomError",
    "Shaped",
    "Specialisation",
    "Translated",
    "specialise",
    "vector_symbols",
]
