"""The error for mistakes that the user can put right, such as a misspelt name or a missing extra."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class UqdiffError(Exception):
    """The input is bad. The message names the cause and the cure, and commands print only that."""


def counted(number: int, noun: str) -> str:
    """Return "1 case" or "2 cases", for a message."""
    return f"{number} {noun}{'s' * (number != 1)}"


def quoted(path: object) -> str:
    """Return a path as one word of a command that the user can paste."""
    return shlex.quote(str(path))


def canonical(name: str) -> str:
    """Drop case, hyphens and underscores, so that `PnP-DM` is `pnpdm`.

    A separator between two digits stays, because `dps_1_5` and `dps_15` mean different numbers.
    """
    return re.sub(r"(?<!\d)[-_\s]|[-_\s](?!\d)", "", name).lower()


def choose(kind: str, name: str, valid: Collection[str]) -> str:
    """Return the entry of `valid` that `name` is, or else the only one that it spells loosely."""
    matches = [name] if name in valid else [other for other in valid if canonical(other) == canonical(name)]
    if len(matches) > 1:
        raise UqdiffError(f"The {kind} {name!r} could be {' or '.join(matches)}. Spell it exactly.")
    if not matches:
        raise unknown(kind, name, valid)
    return matches[0]


def nearest(name: object, valid: Iterable[str]) -> list[str]:
    """Return the valid names of which `name` may be a misspelling."""
    return get_close_matches(str(name).lower(), list(valid), n=3)


def unknown(kind: str, name: object, valid: Collection[str]) -> UqdiffError:
    """Return the error for a name that is not in `valid`. It offers the nearest ones."""
    guess = f" Did you mean {' or '.join(close)}?" if (close := nearest(name, valid)) else ""
    return UqdiffError(f"Unknown {kind} {name!r}.{guess} Valid: {', '.join(valid) or 'none'}.")


def imported(module: str, purpose: str, extra: str) -> Any:
    """Return `module`, or say which of the package's extras brings it."""
    try:
        return import_module(module)
    except (ImportError, RuntimeError) as error:  # one that was built for another PyTorch raises the second
        lack = f"{purpose} needs {module.partition('.')[0]}, which is missing or does not suit this PyTorch."
        raise UqdiffError(f'{lack} Install it with: pip install "uqdiff[{extra}]"') from error


class BadFileError(ValueError):
    """Within `reading`, this gives the reason in the project's own words, as in "it has no header"."""


@contextmanager
def reading(path: object, what: str, cure: str = "Save or download it again.") -> Iterator[None]:
    """Name the file in any error of a reader.

    Libraries share no type of error, and their text helps no user.
    """
    try:
        yield
    except (UqdiffError, PermissionError, MemoryError):
        raise
    except BadFileError as error:
        raise UqdiffError(f"Cannot read {path} as {what}: {error}.") from None
    except Exception as error:
        raise UqdiffError(f"Cannot read {path}: it is truncated, damaged, or not {what}. {cure}") from error
