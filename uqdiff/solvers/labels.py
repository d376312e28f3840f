"""The labels under which solvers' draws are stored and reported. This imports nothing heavy."""

import re
from collections.abc import Container
from itertools import count
from typing import Any

from uqdiff.solvers import SOLVERS, built_in_name
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import canonical

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")  # a label names a folder


def checked_label(label: str) -> str:
    if not (isinstance(label, str) and _LABEL.fullmatch(label)) or canonical(label) == "all":
        raise UqdiffError(f"Bad label {label!r}: use up to 40 letters, digits, - and _, and not `all`.")
    return label


def class_name(target: Any) -> str:
    """Return the name of the class that an import path, a class or an object stands for."""
    if isinstance(target, str):
        return re.split("[:.]", target)[-1]
    return (target if isinstance(target, type) else type(target)).__name__.lstrip("_")


def free_label(target: Any, taken: Container[str]) -> str:
    """Label a solver after its class. If that label is `taken`, it gets a number: `mine_2`, `mine_3`, ..."""
    label = class_name(target).lower()
    if canonical(label) in (*SOLVERS, "all") and not built_in_name(target):
        label += "_custom"
    return (
        label if label not in taken else next(f"{label}_{n}" for n in count(2) if f"{label}_{n}" not in taken)
    )
