"""Which patients train, validate and test, and which of their slices become cases."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uqdiff.errors import UqdiffError
from uqdiff.files import digest

# train, multicoil_val, inv-scatter-test, knee_test_lmdb, multicoil_train_batch_0, ...
_OFFICIAL = re.compile(r"(?:.*[-_])?(train|val|test)(?:ing|idation)?(?:[-_](?:lmdb|full|v\d+|batch_\d+))*")
Placed = Iterable[tuple[str, str | None]]  # each scan's patient and official folder


@dataclass(frozen=True)
class Split:
    training: list[str]
    validation: list[str]
    test: list[str]


def by_hash(patients: Iterable[str]) -> list[str]:
    """The patients in an order that depends on their IDs alone and follows no pattern in them."""
    return sorted(set(patients), key=digest)


def official_part(path: Path, root: Path) -> str | None:
    """Which of train, val and test the nearest folder below `root` that names one names."""
    matches = (_OFFICIAL.fullmatch(folder.name.lower()) for folder in path.relative_to(root).parents)
    return next((match[1] for match in matches if match), None)


def split_patients(scans: Placed) -> Split:
    """Official folders decide if there is a train folder and another. Else a tenth each is held out by hash.

    Where only one of val and test has usable scans (fastMRI's test files have no truth), it is halved.
    """
    parts = _by_part(scans)
    if parts["train"] and (parts["val"] or parts["test"]):
        validation, test = parts["val"], parts["test"]
        if not (validation and test):
            held_out = by_hash(validation | test)
            validation, test = set(held_out[::2]), set(held_out[1::2])
        return Split(sorted(parts["train"] | parts[None]), sorted(validation), sorted(test))
    ordered = by_hash(set().union(*parts.values()))
    if len(ordered) < 3:
        raise UqdiffError(
            "Training needs at least 3 patients (one each to train, validate and test), "
            f"but --data holds {len(ordered)}: {', '.join(ordered)}."
        )
    held = max(1, round(len(ordered) / 10))
    return Split(sorted(ordered[: -2 * held]), sorted(ordered[-2 * held : -held]), sorted(ordered[-held:]))


def unseen_patients(scans: Placed, seen: Mapping[str, Collection[str]]) -> set[str]:
    """Those that a prior has not seen: of the test folder if it has any, else of the val folder, else all."""
    parts, known = _by_part(scans), set().union(*seen.values())
    return parts["test"] - known or parts["val"] - known or (parts[None] | parts["train"]) - known


def _by_part(scans: Placed) -> dict[str | None, set[str]]:
    """A patient who lies in several folders belongs to the one that is used first, so none leaks."""
    parts: dict[str | None, set[str]] = {"train": set(), "val": set(), "test": set(), None: set()}
    for patient, part in scans:
        parts[part].add(patient)
    taken: set[str] = set()
    for patients in parts.values():
        patients -= taken
        taken |= patients
    return parts


def spread(lengths: Sequence[int], count: int) -> list[tuple[int, int]]:
    """Pick `count` distinct (patient, slice) pairs: patients in turn, each one's slices evenly spaced."""
    turns = [(turn, who) for who, length in enumerate(lengths) for turn in range(min(length, count))]
    turns = sorted(turns)[:count]
    shares = {who: turn + 1 for turn, who in turns}
    return [(who, (2 * turn + 1) * lengths[who] // (2 * shares[who])) for turn, who in turns]
