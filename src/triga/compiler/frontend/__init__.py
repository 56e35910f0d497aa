"""Python source to IR, by running the kernel on stand-ins.

The front end is an interpreter. Whatever is known at compile time (constants, functions, dtypes,
the structure of tuples and records) stays an ordinary Python object, and is computed with there and
then. Whatever is not is a `Scalar` or a `View`, and computing with it emits IR. So inlining,
unrolling, type inference and the flattening of records are not passes: they are what happens when
a call, a loop, an operator or an attribute is interpreted. NumPy itself is asked for every type.

Where paths meet, after a branch and at the top of a loop, the values that differ are merged into
fresh ones (`merging`). `break`, `continue` and `return` set hidden flags, merged like any other
variable, on which the statements after them depend (`control`).
"""

# These register their functions as they are loaded.
from triga.compiler.frontend import (  # noqa: F401
    derivatives,
    iterators,
    making,
    messages,
    numpy_functions,
    primitives,
    replays,
    words,
)
