"""Names that both C and Fortran take. Those that callers spell are refused, and others mended."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import re
import unicodedata
from collections.abc import Iterable

LONGEST = 63  # in Fortran
SERVICES = (
    *("enter", "exit", "update_host", "update_device", "device_array"),
    *("wait", "set_device", "set_stream", "error"),
)
_PATTERN = re.compile("[A-Za-z][A-Za-z0-9_]*")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What the generated Fortran calls. It reserves no other words.
_INTRINSICS = _words("""allocated any associated character complex deallocate error_unit int integer
    iso_c_binding iso_fortran_env logical present real shape size stat transfer""")
# A library of such a name would hide the system's header or library.
_OF_THE_SYSTEM = _words("""assert c complex ctype cuda dl dlfcn errno error features fenv float gcc
    gfortran gomp inttypes limits locale m malloc math memory mpi mvec omp omp_lib openacc opencl
    pthread rt sched setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings threads
    time triga unistd""")
_OF_C = _words("""alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
    compl complex concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum errno explicit export extern false float for friend goto
    if inline int linux long mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast stderr stdin stdout struct switch template this thread_local
    throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile
    while xor xor_eq""")


def check_library(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a library's name must be a str, not {type(name).__name__}")
    if not _PATTERN.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name a library: C and Fortran take only an ASCII letter and then"
            " letters, digits and underscores"
        )
    if name.lower() in _INTRINSICS | _OF_THE_SYSTEM or name.lower().startswith(("triga_", "c_")):
        raise ValueError(f"{name!r} cannot name a library, as C or Fortran has a use for it")
    for service in SERVICES:
        _check_symbol(f"{name}_{service}", "Give the library another name.")


def check_kernels(library: str, names: Iterable[str]) -> None:
    advice = 'Give it another name, by a key such as `("name", kernel)`.'
    seen: dict[str, str] = {}
    for name in names:
        if not name or not _PATTERN.fullmatch(f"{library}_{name}"):
            raise ValueError(
                f"C and Fortran cannot spell the name of the kernel {name!r}. {advice}"
            )
        if name.lower() in SERVICES:
            raise ValueError(f"`{library}_{name}` is a function that every library has. {advice}")
        if (other := seen.get(name.lower())) == name:
            raise ValueError(f"two kernels have the name `{name}`. {advice}")
        if other:
            raise ValueError(f"Fortran cannot tell `{name}` from `{other}` by their case. {advice}")
        seen[name.lower()] = name
        _check_symbol(f"{library}_{name}", advice)


def _check_symbol(symbol: str, advice: str) -> None:
    if len(symbol) > LONGEST:
        raise ValueError(f"`{symbol}` is longer than the {LONGEST} letters of Fortran. {advice}")
    if hasattr(_c_library(), symbol):
        raise ValueError(f"`{symbol}` is a function of C's own library. {advice}")


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("c"))


def mended(labels: Iterable[str], taken: Iterable[str]) -> list[str]:
    """A parameter's name for each label, such as `patch.ends[0]`. No two differ only in case."""
    used, names = {*map(str.lower, taken), *_INTRINSICS, *_OF_C}, []
    for label in labels:
        name = re.sub("[^A-Za-z0-9]+", "_", _in_ascii(label)).strip("_")[: LONGEST - 12]
        if not _PATTERN.match(name) or name.lower().startswith(("triga_", "c_")):
            name = f"arg_{name}"
        # Capitals may be a macro, as `I` is once complex.h has been read.
        name, count = name.lower() if name.isupper() else name, 0
        while (
            new := f"{name}_{count or ''}" if count or name.lower() in used else name
        ).lower() in used:
            count += 1
        used.add(new.lower())
        names.append(new)
    return names


def _in_ascii(label: str) -> str:
    """Greek letters by their names, and others without their accents."""

    def spelled(letter: str) -> str:
        words = unicodedata.name(letter, "").split()
        return words[-1].lower() if words[:1] == ["GREEK"] else letter

    letters = "".join(map(spelled, unicodedata.normalize("NFKD", label)))
    return letters.encode("ascii", "ignore").decode()
