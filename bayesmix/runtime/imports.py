"""Recognising a class without the wait for its module."""

import sys
from typing import Any


def is_instance(value: Any, module: str, name: str) -> bool:
    """Whether `value` is of the class `name`. It cannot be unless the class's `module` is loaded already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
