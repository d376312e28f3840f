"""Which patients train, validate and test, and which of their slices become cases."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest

# train, multicoil_val, inv-scatter-test, knee_test_lmdb, multicoil_train_batch_0, ...
_OFFICIAL = re.compile(r"(?:.*[-_])?(train|val|test)(?:ing|idation)?(?:[-_](?:lmdb|full|v\d+|batch_\d+))*")
Placed = Iterable[tuple[str, str | None]]  # each scan's patient and official folder


@dataclass(frozen=True)
class Split:
    training: list[str]
    validation: list[str]
    test: list[str]


def by_hash(patients: Iterable[str]) -> list[str]:
    """Sort the patients in an order that depends on their IDs alone and follows no pattern in them."""
    return sorted(set(patients), key=digest)


def official_part(path: Path, root: Path) -> str | None:
    """Return "train", "val" or "test" if a folder between `root` and `path` is named so. The nearest wins."""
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
    """Return the patients that a prior has not seen, from the test folder, else the val folder, else any."""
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


def spread_in_stages(lengths: Sequence[int], counts: Sequence[int]) -> list[tuple[int, int]]:
    """Pick pairs as `spread` does for the first count, and add to them for each later one.

    A later stage takes those of its own picks that lie furthest from the slices that are taken already.
    """
    picks: list[tuple[int, int]] = []
    for count in counts:
        taken = defaultdict(list)
        for who, index in picks:
            taken[who].append(index)
        offered = spread(lengths[:count], count)
        gaps = {
            (who, i): min((abs(i - other) for other in taken[who]), default=math.inf) for who, i in offered
        }
        furthest = set(sorted(gaps, key=gaps.__getitem__, reverse=True)[: count - len(picks)])
        picks += [pick for pick in offered if pick in furthest]
    return picks
