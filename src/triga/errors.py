"""The exceptions that Triga defines. Everything else it raises is Python's or NumPy's own."""


class CompileError(Exception):
    """A kernel was refused. The message shows the line and says what to write instead."""

    __module__ = "triga"


class DeviceError(RuntimeError):
    """A device is missing, or cannot do what was asked of it."""

    __module__ = "triga"
