"""Import a heavy library on first use."""

from importlib import import_module
from typing import Any

from uqdiff.support.errors import UqdiffError


def imported(module: str, purpose: str, extra: str) -> Any:
    """Return `module`, or say which of the package's extras brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        lack = f"{purpose} needs {module.partition('.')[0]} ({error})."
        raise UqdiffError(f'{lack} Install it with: pip install "uqdiff[{extra}]"') from None
