"""Intervals for lesions, by size. A small lesion reads too low, so the two bounds are fitted apart."""

import math
from collections.abc import Sequence

import numpy as np

from uqdiff.conformal.risk import allowed_misses, patients_needed
from uqdiff.support.settings import Count, Positive, settings

SIZE_REACH = 1.3  # a size counts as seen within this factor of a group's diameter
ByPatient = Sequence[Sequence[float]]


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


def patients_for_both_bounds(level: float) -> int:
    """Return the fewest patients with whom each bound can be fitted by itself."""
    return patients_needed((1 + level) / 2)


def bounds_of(errors: ByPatient, level: float) -> tuple[float, float] | None:
    """Return (low, high) that hold a share `level` of a new patient's signed errors, on average.

    Each bound gets half of the misses. With too few patients for that the interval is symmetric, and with too
    few for any guarantee there is none.
    """
    if len(errors) >= patients_for_both_bounds(level):
        misses = (1 - level) / 2
        below = _least_bound([np.negative(own).tolist() for own in errors], misses)
        return -below, _least_bound(errors, misses)
    if len(errors) < patients_needed(level):
        return None
    half = _least_bound([np.abs(own).tolist() for own in errors], 1 - level)
    return -half, half


def _least_bound(values: ByPatient, misses: float) -> float:
    """Return the least t with (sum of the patients' shares above t + 1) / (n + 1) <= `misses`."""
    every = np.concatenate(values)
    weights = np.concatenate([np.full(len(own), 1 / len(own)) for own in values])
    falling = np.argsort(-every)
    allowed = len(values) * allowed_misses(1 - misses, len(values))
    return float(every[falling][np.searchsorted(weights[falling].cumsum(), allowed, side="right")])
