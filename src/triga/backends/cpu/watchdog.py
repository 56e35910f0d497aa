"""Python's side of `watchdog.c`, through which a long launch on the CPU asks whether to stop."""

from __future__ import annotations

import ctypes

# What the C code calls in Python, which it is not linked against.
_FUNCTIONS = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyOS_InterruptOccurred",
    "PyErr_SetInterrupt",
    "PyObject_CallNoArgs",
    "PyObject_CallFunctionObjArgs",
    "PyObject_CallMethod",
    "Py_IncRef",
    "Py_DecRef",
    "PyList_GetItem",
    "PyBytes_AsString",
    "PyByteArray_AsString",
    "PyBytes_Size",
    "PyBytes_FromStringAndSize",
    "PyLong_AsVoidPtr",
    "PyErr_NoMemory",
)


class WatchdogState(ctypes.Structure):
    """What Python and the C code share. All flags but `all_ask` concern the main thread alone."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in _FUNCTIONS),
        *((name, ctypes.py_object) for name in ("bytes_type", "none", "no")),
        ("header_bytes", ctypes.c_int64),  # that every object starts with, its type being the last
        # Called on a launch's own thread, before it begins and now and then while it runs, but
        # only after Ctrl-C. They stop it by raising, and otherwise return None.
        ("ask_first", ctypes.py_object),
        ("ask_midway", ctypes.py_object),
        ("main_thread", ctypes.c_size_t),
        # The SIGINTs that were taken from Python. If `ask_midway` leaves any, Python gets one back
        # after the launch.
        ("sigints", ctypes.c_int),
        # Python is holding back an earlier SIGINT, so ask even if there is no new one.
        ("is_held", ctypes.c_int),
        # Launches on other threads ask too. That takes the GIL, so at first they do not.
        ("all_ask", ctypes.c_int),
        # Python code is running in the middle of a launch.
        ("is_midway", ctypes.c_int),
    )


_addresses = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in _FUNCTIONS]
watchdog = WatchdogState(*_addresses, bytes, None, False, object.__basicsize__)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(watchdog))  # C threads read it while Python shuts down
