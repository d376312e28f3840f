"""Find a user's code by name, and tell when it has changed."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from uqdiff.errors import UqdiffError

_REFERENCE = re.compile(r"(.+\.py|[\w.]+):([\w.]+)")


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def resolve(reference: str) -> Any:
    """Import `module:name`, looking in the current folder too, or `path/to/file.py:name`."""
    where, _, name = reference.rpartition(":")
    folder, file = Path.cwd(), Path(where).expanduser().absolute()
    if file.suffix == ".py":
        if not file.is_file():
            raise UqdiffError(f"Cannot load {reference}: {where} does not exist.")
        folder, where = file.parent, file.stem
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # it stays, so that DDP workers find the module too
    try:
        found = resolve_name(f"{where}:{name}")
    except Exception as error:  # importing runs the user's code
        raise UqdiffError(f"Cannot load {reference}: {error!r}.") from error
    if file.suffix == ".py" and Path(sys.modules[where].__file__ or "").resolve() != file.resolve():
        raise UqdiffError(f"Cannot load {reference}: another module is called {where}. Rename the file.")
    return found


def behaviour(function: Callable[[Any], Any], shape: Sequence[int]) -> list[str]:
    """A few digits of what `function` makes of fixed random images: the identity of code that has no file."""
    import torch

    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        output = function(torch.rand(2, *shape, generator=generator)).double().flatten()
    weights = torch.rand(2, len(output), generator=generator, dtype=torch.float64)
    return [str(len(output)), *(f"{value:.4e}" for value in (weights @ output**2).tolist())]
