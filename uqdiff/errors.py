"""Mistakes that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class UqdiffError(Exception):
    """Bad input. The message names the cause and the cure; the commands print it without a traceback."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> UqdiffError:
    """The error for a name that is not in `valid`, offering the nearest ones."""
    choices = list(valid)
    nearest = get_close_matches(str(name).lower(), choices, n=3)
    guess = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return UqdiffError(f"Unknown {kind} {name!r}.{guess} Valid: {', '.join(choices) or 'none'}.")
