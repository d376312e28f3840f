"""A calibration, as its JSON file holds it."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from uqdiff.options import Level
from uqdiff.runs.manifest import CaseEntry
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import read_versioned, require_small
from uqdiff.support.settings import Count, Positive, build, differences, plain, settings

FORMAT, KIND = 1, "uqdiff calibration"
MAX_BYTES = 20_000_000
MARKED = "marked regions"  # beside it, the keys of `regions` are the sides of stand-in squares


@settings
class Calibration:
    level: Level
    guarantee: str
    patients: Count
    cases: Count
    factors: dict[str, Positive]  # by group of pixels
    group_patients: dict[str, int]  # how many patients had each group
    regions: dict[str, dict[str, Positive]]  # the factors of "mean" and "area", by what they were fitted on
    threshold: float | None  # of the areas
    setup: dict[str, Any]  # all that must be the same for the guarantee to hold
    synthetic: bool
    traits: dict[str, tuple[Positive, Positive]]  # the range of each of the `shift_statistics`
    marks: list[str]  # hashes by which its patients are recognised

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": KIND} | plain(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], where: str = "") -> "Calibration":
        fields = {key: value for key, value in stored.items() if key not in ("format", "kind")}
        try:
            return build(cls, fields, "")
        except UqdiffError as error:
            raise UqdiffError(f"The calibration {where} is damaged. {error}") from None

    def region_factors(self, size: float) -> tuple[str | None, Mapping[str, float]]:
        """Return what a region of `size` pixels is calibrated on, in words, and its factors."""
        if MARKED in self.regions:
            return MARKED, self.regions[MARKED]
        if not self.regions:
            return None, {}
        side = min(self.regions, key=lambda side: abs(math.log(int(side) ** 2 / size)))
        return f"stand-in squares of {side} x {side} px", self.regions[side]

    def why_unsupported(self, setup: Mapping[str, Any], cases: Iterable[CaseEntry]) -> str | None:
        """Say why it does not apply to draws of these `cases`, with this `setup`."""
        if changes := [*differences(self.setup, setup)]:
            return f"it was fitted with other settings ({'; '.join(change[:120] for change in changes[:3])})"
        own = set(self.marks)
        if seen := [*dict.fromkeys(case.patient for case in cases if own.intersection(case.marks))]:
            return f"it was fitted on {len(seen)} of these patients, such as {seen[0]}. Use other patients"
        return None


def read_calibration(path: Path) -> Calibration:
    if not path.is_file():
        raise UqdiffError(
            f"The calibration {path} is not a file. `uqdiff calibrate RUN --out FILE` makes one."
        )
    require_small(f"The calibration {path}", path.stat().st_size, MAX_BYTES)
    if (stored := read_versioned(path, FORMAT)).get("kind") != KIND:
        raise UqdiffError(f"{path} is not a calibration. `uqdiff calibrate RUN --out FILE` makes one.")
    return Calibration.from_json(stored, str(path))
