"""The words of the kernel language.

Each word is an ordinary Python object whose body says what it means. The compiler recognises the
words by identity and never runs them. The interpreter runs them as they stand, and so does a call
of a loop kernel's `py_func`. `random` needs no such help: it is written in the language itself.
"""

from triga.language import atomic, group, random, subgroup
from triga.language.constants import Const, is_const
from triga.language.items import (
    barrier,
    fence,
    global_id,
    global_size,
    group_id,
    local_array,
    local_id,
    local_size,
    num_groups,
)
from triga.language.loops import parallel

__all__ = [
    "Const",
    "atomic",
    "barrier",
    "fence",
    "global_id",
    "global_size",
    "group",
    "group_id",
    "is_const",
    "local_array",
    "local_id",
    "local_size",
    "num_groups",
    "parallel",
    "random",
    "subgroup",
]
