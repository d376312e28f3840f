"""Conformal risk control (Angelopoulos et al., 2022), with the patient as the exchangeable unit."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Scores are rounded up to these, which are 0.3% apart. That keeps the guarantee, and the memory small.
STEPS = np.logspace(-10, 10, 16001)
_ROUNDING = 1e-9
ByPatient = Sequence[Sequence[float]]


def patients_needed(level: float) -> int:
    """Return the fewest patients with whom an interval can be guaranteed at `level`."""
    return math.ceil(1 / (1 - level) - 1 - _ROUNDING)


def allowed_misses(level: float, patients: int) -> float:
    """Return the mean share of so many patients' values that an interval for `level` may miss."""
    return ((1 - level) * (patients + 1) - 1 + _ROUNDING) / patients


def shares_by_step(scores: ArrayLike) -> NDArray[np.float64]:
    """Return the share of the scores that each of `STEPS` is the first to reach, and then the rest."""
    steps = np.searchsorted(STEPS, np.ravel(scores))
    return np.asarray(np.bincount(steps, minlength=len(STEPS) + 1) / len(steps))


def least_step(shares: NDArray[np.float64], total: float) -> float | None:
    """Return the least of `STEPS` up to which `shares` add up to `total`, or None if none does."""
    index = int(np.searchsorted(shares.cumsum(), total - _ROUNDING))
    return float(STEPS[index]) if index < len(STEPS) else None


class Risk:
    """Collects scores patient by patient. A value is missed if its score lies above the interval's factor."""

    def __init__(self) -> None:
        self.patients, self._shares = 0, np.zeros(len(STEPS) + 1)

    def add_patient(self, scores: ArrayLike) -> None:
        """Each patient weighs the same, however many scores they have. One without any does not count."""
        if np.size(scores):
            self.patients += 1
            self._shares += shares_by_step(scores)

    def factor(self, level: float) -> float | None:
        """Return the least factor with (sum of the patients' missed shares + 1) / (n + 1) <= 1 - level.

        A new patient's expected share of misses is then at most 1 - level. With too few patients it is None.
        """
        return least_step(self._shares, level * (self.patients + 1))


def patients_for_both_bounds(level: float) -> int:
    """Return the fewest patients with whom each bound can be fitted by itself."""
    return patients_needed((1 + level) / 2)


def bounds_of(errors: ByPatient, level: float) -> tuple[float, float] | None:
    """Return (low, high) that hold a share `level` of a new patient's signed errors, on average.

    A small lesion reads too low, so each bound gets half of the misses. With too few patients for that the
    interval is symmetric, and with too few for any guarantee there is none.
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
