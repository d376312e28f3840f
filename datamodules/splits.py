"""Which patients train, validate and test, and which of their slices become cases."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from uqdiff.errors import UqdiffError
from uqdiff.files import digest


@dataclass(frozen=True)
class Split:
    training: list[str]
    validation: list[str]
    test: list[str]


def by_hash(patients: Iterable[str]) -> list[str]:
    """The patients in an order that depends on their IDs alone and follows no pattern in them."""
    return sorted(set(patients), key=digest)


def split_patients(patients: Iterable[str]) -> Split:
    """A tenth each for validation and test, at least one patient in every part."""
    ordered = by_hash(patients)
    if len(ordered) < 3:
        raise UqdiffError(
            "Training needs at least 3 patients (one each to train, validate and test), "
            f"but --data holds {len(ordered)}: {', '.join(ordered)}."
        )
    held = max(1, round(len(ordered) / 10))
    return Split(sorted(ordered[: -2 * held]), sorted(ordered[-2 * held : -held]), sorted(ordered[-held:]))


def spread(lengths: Sequence[int], count: int) -> list[tuple[int, int]]:
    """Pick `count` distinct (patient, slice) pairs: patients in turn, each one's slices evenly spaced."""
    turns = [(turn, who) for who, length in enumerate(lengths) for turn in range(min(length, count))]
    turns = sorted(turns)[:count]
    shares = {who: turn + 1 for turn, who in turns}
    return [(who, (2 * turn + 1) * lengths[who] // (2 * shares[who])) for turn, who in turns]
