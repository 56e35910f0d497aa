"""Launches on the interpreter alone, and a way to name a kernel's lines without counting them."""

import inspect

from triga.debug import interpret


def run(kernel, *args):
    return interpret(kernel, args, None, None)


def launch(kernel, groups, size, *args):
    return interpret(kernel, args, (groups, 1, 1), (size, 1, 1))


def line_of(function, text):
    """`line N `, for the first line of `function` that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    return next(f"line {first + k} " for k, line in enumerate(lines) if text in line)


def assert_mentions(caught, *parts):
    for part in parts:
        assert part in str(caught.value)
