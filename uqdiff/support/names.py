"""Match a name that a user typed with the valid ones."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from uqdiff.support.errors import UqdiffError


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


def file_name(name: str) -> str:
    """Turn a user's text into a safe part of a file's name."""
    return re.sub(r"[^\w=-]+", "_", name).strip("_")[:100]
