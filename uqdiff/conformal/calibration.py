"""A calibration, as its JSON file holds it."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple

from uqdiff import configs
from uqdiff.conformal.risk import patients_needed
from uqdiff.options import Level
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest, read_versioned, require_small
from uqdiff.support.settings import Count, NonNegative, Positive, build, plain, settings

FORMAT, KIND = 2, "uqdiff calibration"
MAX_BYTES = 200_000_000
MARKED = "marked regions"  # beside it, the keys of `regions` are the sides of stand-in squares
INSERTED = "inserted lesions"
SIZE_REACH = 1.3  # a size counts as seen within this factor of a group's diameter
_CURE = "Fit it again with `uqdiff calibrate RUN`."


@settings
class SizeGroup:
    """The interval of a quantity runs from estimate + low to estimate + high.

    The draws' spread has no part in it. Within a size the error is mostly a bias, which that spread misses.
    """

    diameter_mm: Positive
    patients: Count
    offsets: dict[str, tuple[float, float]]  # (low, high): of "mean" in HU, and of "area" in regions' sizes


def nearest_group(groups: Sequence[SizeGroup], diameter_mm: float) -> SizeGroup:
    return min(groups, key=lambda group: abs(math.log(group.diameter_mm / diameter_mm)))


class RegionFactors(NamedTuple):
    """How one region is calibrated."""

    fitted_on: str | None  # in words
    factors: Mapping[str, tuple[float, float]]  # the (low, high) of "mean" and "area"
    warning: str | None = None
    is_by_size: bool = False  # they then count a quantity's `unit`, and else its `scale`


@settings
class Calibration:
    """The fields that have a default came with format 2."""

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
    traits: dict[str, tuple[Positive, Positive]]  # the range of each number that varies between patients
    marks: list[str]  # hashes by which its patients are recognised
    other_tasks: list[dict[str, Any]] = field(default_factory=list)  # where cases differ from setup["task"]
    size_groups: list[SizeGroup] = field(default_factory=list)
    marked_pixels: tuple[Positive, Positive] | None = None  # the sizes of its marked regions
    pixel_mm: Positive | None = None  # the median over its cases
    grid_error: NonNegative | None = None  # likewise

    def __post_init__(self) -> None:
        if self.patients < patients_needed(self.level) or f" {100 * self.level:g}% " not in self.guarantee:
            raise ValueError(f"it was not fitted at the level {self.level:g}")
        if self.factors.keys() != self.group_patients.keys():
            raise ValueError("its factors are not those of its groups of pixels")

    def as_json(self) -> dict[str, Any]:
        fields = plain(self)
        return {"format": FORMAT, "kind": KIND, "checksum": _checksum(fields)} | fields

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], where: str = "") -> "Calibration":
        fields = {key: value for key, value in stored.items() if key not in ("format", "kind", "checksum")}
        if stored["format"] > 1 and stored.get("checksum") != _checksum(fields):
            raise UqdiffError(f"The calibration {where} is damaged or was edited, so it is void. {_CURE}")
        try:
            return build(cls, fields, "in it: ")
        except UqdiffError as error:
            raise UqdiffError(f"The calibration {where} is damaged. {error} {_CURE}") from None

    def for_region(self, pixels: float, pixel_mm: float | None) -> RegionFactors:
        """Choose the factors of a region that covers so many `pixels`, whose side may be unknown."""
        if self.size_groups and (side := pixel_mm or self.pixel_mm):
            return self._by_size(2 * side * math.sqrt(pixels / math.pi), is_guessed=not pixel_mm)
        if not self.regions:
            return RegionFactors(None, {})
        if MARKED in self.regions:
            key, fitted_on, (least, most) = MARKED, MARKED, self.marked_pixels or (pixels, pixels)
        else:
            key = min(self.regions, key=lambda side: abs(math.log(int(side) ** 2 / pixels)))
            areas = [int(side) ** 2 for side in self.regions]
            fitted_on, least, most = f"stand-in squares of {key} x {key} px", min(areas), max(areas)
        is_seen = least / SIZE_REACH**2 <= pixels <= most * SIZE_REACH**2
        warning = None if is_seen else _unseen(f"{pixels:.3g} px", f"{least:.3g} to {most:.3g} px")
        return RegionFactors(fitted_on, {name: (-f, f) for name, f in self.regions[key].items()}, warning)

    def _by_size(self, diameter: float, is_guessed: bool) -> RegionFactors:
        group, warning = nearest_group(self.size_groups, diameter), None
        if not 1 / SIZE_REACH <= diameter / group.diameter_mm <= SIZE_REACH:
            seen = ", ".join(f"{one.diameter_mm:g}" for one in self.size_groups)
            warning = _unseen(f"{diameter:.1f} mm", f"{seen} mm")
        elif is_guessed:
            warning = (
                f"The scan states no pixel size, so the calibration's {self.pixel_mm:.2f} mm is assumed."
            )
        return RegionFactors(
            f"{INSERTED} of {group.diameter_mm:g} mm", group.offsets, warning, is_by_size=True
        )


def _unseen(size: str, seen: str) -> str:
    return f"The calibration never saw a region of {size}, only of {seen}. The intervals may not hold."


def _checksum(fields: Mapping[str, Any]) -> str:
    """An editor may save 1.0 as 1, which changes nothing."""
    return digest(json.loads(json.dumps(fields), parse_int=float))


def is_packaged(path: Path) -> bool:
    """Tell whether `--calibration` names one that comes with the package. A file of that name comes first."""
    return str(path) in configs.calibrations() and not path.is_file()


def read_calibration(path: Path) -> Calibration:
    path = configs.calibrations()[str(path)] if is_packaged(path) else path
    cure = "`uqdiff calibrate RUN --out FILE` makes one."
    if not path.is_file():
        packaged = " and ".join(configs.calibrations())
        raise UqdiffError(f"The calibration {path} is not a file. {cure} {packaged} come with the package.")
    require_small(f"The calibration {path}", path.stat().st_size, MAX_BYTES)
    if (stored := read_versioned(path, FORMAT)).get("kind") != KIND:
        raise UqdiffError(f"{path} is not a calibration. {cure}")
    return Calibration.from_json(stored, str(path))
