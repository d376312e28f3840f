"""Apply a calibration to a run's cases, and measure how its intervals do where there are truths."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from uqdiff.intervals.calibration import Calibration
from uqdiff.intervals.pixels import Reconstruction, own_factor
from uqdiff.intervals.risk import STEPS, least_step, shares_by_step
from uqdiff.places import Array

ALL = "all"


class Check:
    """Pools as the guarantee does: over each patient's pixels first, and then over the patients."""

    def __init__(self, calibration: Calibration, patients: Sequence[str]) -> None:
        self._calibration, self._cases = calibration, Counter(patients)
        self._sums: dict[str, dict[str, Array]] = defaultdict(dict)  # by group and patient
        self._errors, self._has_truth = np.zeros(len(STEPS) + 1), False

    def add(self, patient: str, found: Reconstruction, truth: Array | None, draws: int) -> Array:
        """Note a case, and return the half-width [C, H, W] of its intervals. `truth` is the true view."""
        half = found.half_width(self._calibration.factors)
        own_half = own_factor(self._calibration.level, draws) * np.sqrt(found.variance)
        error = np.full_like(half, np.inf) if truth is None else abs(truth - found.mean)
        by_pixel = np.stack([np.ones_like(half), error <= own_half, error <= half, 2 * own_half, 2 * half])
        for group, mask in ({ALL: np.ones_like(half, bool)} | found.groups).items():
            if mask.any():
                self._sums[group][patient] = self._sums[group].get(patient, 0) + by_pixel[:, mask].sum(1)
        if truth is not None:
            self._errors, self._has_truth = self._errors + shares_by_step(error) / self._cases[patient], True
        return half

    def result(self) -> dict[str, Any]:
        """Widths are in the data's units. `constant_width` is the one width that covers as much overall."""
        groups: dict[str, dict[str, Any]] = {}
        for group in (ALL, *self._calibration.factors):
            if by_patient := self._sums.get(group):
                means = np.mean([sums[1:] / sums[0] for sums in by_patient.values()], axis=0).tolist()
                before, after = means[:2] if self._has_truth else (None, None)
                groups[group] = {"patients": len(by_patient), "coverage_before": before, "coverage": after}
                groups[group] |= {"width_before": means[2], "width": means[3]}
        half = None
        if self._has_truth:
            half = least_step(self._errors / self._errors.sum(), groups[ALL]["coverage"])
        return {"groups": groups, "constant_width": half and 2 * half}
