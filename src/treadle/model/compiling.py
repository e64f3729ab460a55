"""What the modules that setup.py compiles need, so that their callers cannot tell them from plain Python.

A compiled function checks its arguments against its annotations, so the public ones name all that they accept.
A compiled class can be copied only if it is marked `serializable`, and subclassed only if it is marked for that.
"""

from typing import TYPE_CHECKING, SupportsFloat

__all__ = ["Flag", "Number", "mypyc_attr", "whole"]

Flag = object
"""Anything, taken as true or false."""
Number = SupportsFloat
"""An integer, or a float that stands for one."""

if TYPE_CHECKING:
    from mypy_extensions import mypyc_attr
else:

    def mypyc_attr(**marks):
        """Only the compiler reads the marks, so running needs no package for them."""
        return lambda marked: marked


def whole(number: Number) -> int:
    return number if isinstance(number, int) else round(float(number))
