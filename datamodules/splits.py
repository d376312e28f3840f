"""Which patients train, validate and test."""

import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest

log = logging.getLogger(__name__)

# The words that make a folder official. Each may be followed by one of `_ENDINGS`, as in "testset".
_WORDS = {
    "train": "train(ing)?(val(id(ation)?)?)?|(images|labels) tr",
    "val": "val(id(ation|ate)?)?|dev",
    "test": "test(ing|s)?|(hold|held) ?out|eval(uation)?|unseen|(images|labels) ts",
}
_ENDINGS = "(sets?|data(set)?|images?|imgs?|scans|cases|split)?"
Placed = Iterable[tuple[str, str | None]]  # patients, each with an official folder that holds a scan of it


@dataclass(frozen=True)
class Split:
    training: list[str]
    validation: list[str]
    test: list[str]


def by_hash(patients: Iterable[str]) -> list[str]:
    """Sort the patients in an order that depends on their names alone and follows no pattern in them."""
    return sorted(set(patients), key=digest)


def official_part(folder: Path, root: Path) -> str | None:
    """Return "train", "val" or "test" if `folder`, or one between it and `root`, is named so.

    The nearest wins. A name with both "train" and "test" in it, such as train_test_split, says nothing.
    """
    for name in reversed(folder.relative_to(root).parts if folder.is_relative_to(root) else ()):
        words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
        parts = [part for part, word in _WORDS.items() if re.search(rf"\b({word}){_ENDINGS}\b", words)]
        if parts and not {"train", "test"} <= set(parts):
            return parts[0]
    return None


def split_patients(scans: Placed) -> Split:
    """Official folders decide, unless all patients lie in one. Else a tenth each is held out by hash.

    Where only one of val and test has usable scans (fastMRI's test files have no truth), it is halved.
    """
    parts = _by_part(scans)
    training, validation, test = parts["train"] | parts[None], parts["val"], parts["test"]
    if validation and test and not training:
        raise UqdiffError("Every patient lies in a validation or a test folder. Add a train folder.")
    if training and (validation or test):
        if len(held_out := by_hash(validation | test)) > 1 and not (validation and test):
            validation, test = set(held_out[::2]), set(held_out[1::2])
        elif not validation:  # the one test patient stays that
            validation = set(_enough(training | test, training)[-_tenth(training) :])
        return Split(sorted(training - validation), sorted(validation), sorted(test))
    ordered = _enough(everyone := training | validation | test, everyone)
    if not training:
        log.warning("Every patient lies in a held-out folder, so the patients are split anew for training.")
    held = _tenth(ordered)
    return Split(sorted(ordered[: -2 * held]), sorted(ordered[-2 * held : -held]), sorted(ordered[-held:]))


def unseen_patients(scans: Placed, seen: Collection[str]) -> set[str]:
    """Return the patients that are not `seen`: of the test folder, else of the val folder, else any."""
    parts, known = _by_part(scans), set(seen)
    return parts["test"] - known or parts["val"] - known or (parts[None] | parts["train"]) - known


def _tenth(patients: Collection[str]) -> int:
    return max(1, round(len(patients) / 10))


def _enough(everyone: Collection[str], to_split: Iterable[str]) -> list[str]:
    """Return `to_split` in the order of their hashes, if there are enough patients for training."""
    if len(everyone) < 3:
        raise UqdiffError(
            "Training needs at least 3 patients (one each to train, validate and test), "
            f"but --data holds {len(everyone)}: {', '.join(by_hash(everyone))}. "
            "Scans that share a patient ID, a series UID or a slice count as one patient."
        )
    return by_hash(to_split)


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
