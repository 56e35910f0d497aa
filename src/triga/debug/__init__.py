"""The `debug` device: kernels run by Python itself, with every access to memory watched.

Python does nearly all the work, so `print`, `breakpoint()` and tracebacks show the user's own
frames, lines and arrays. Only the places where a kernel differs from plain Python need help, and
`rewrite` gives it by recompiling each function with a call to one of the `hooks` around every
index, operator and call. Nothing here uses the compiler, so each can be tested against the other.

Iterations and items run one at a time, in order. A race therefore never shows as a wrong number.
Instead `memory` remembers who touched each element, and reports two accesses that nothing orders.

    launch      the entry point, which also says where an error happened
    source      finds a function's syntax tree, and makes a function of a new one
    rewrite     puts the hooks in, with help from `updates`, which recognises reductions
    hooks       what they do, with `calls`, and with the rules in `indexing` and `arithmetic`
    memory      races and unset local memory
    groups      runs the items of a group from one barrier to the next
"""

from triga.debug.launch import interpret

__all__ = ["interpret"]
