"""The exceptions that Triga defines. Everything else it raises is Python's or NumPy's own."""


class CompileError(Exception):
    """A kernel was refused. The message shows the line and says what to write instead."""

    __module__ = "triga"


class DeviceError(RuntimeError):
    """A device is missing, or cannot do what was asked of it."""

    __module__ = "triga"


class ClipError(Exception):
    """No error of the user's: a launch may clip the slices at these places in a kernel, which has
    to be translated again."""

    def __init__(self, places: frozenset[object]) -> None:
        super().__init__(places)
        self.places = places
