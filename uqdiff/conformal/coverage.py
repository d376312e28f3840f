"""How well a calibration's pixel intervals hold on a run, beside intervals of constant width."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from uqdiff.conformal.calibration import Calibration
from uqdiff.conformal.pixels import Reconstruction, own_factor
from uqdiff.conformal.risk import STEPS, least_step, shares_by_step
from uqdiff.domains import CT
from uqdiff.regions import Array

ALL, DENSE = "all", "vessels and nodules"
_DENSE_HU, _SURROUNDINGS = 150, 7  # above the median of a square of so many pixels
Sums = dict[str, dict[str, Array]]  # by group and patient


class Coverage:
    """Pools as the guarantee does: over each patient's pixels first, and then over the patients."""

    def __init__(self, calibration: Calibration, patients: Sequence[str]) -> None:
        self._calibration, self._cases = calibration, Counter(patients)
        self._sums: Sums = defaultdict(dict)
        self._true_sums: Sums = defaultdict(dict)
        self._errors: dict[str, Array] = defaultdict(lambda: np.zeros(len(STEPS) + 1))  # by group

    def add(self, patient: str, found: Reconstruction, truth: Array | None, draws: int) -> Array:
        """Note a case, and return the half-width [C, H, W] of its intervals. `truth` is the true view."""
        half = found.half_width(self._calibration.factors)
        own_half = own_factor(self._calibration.level, draws) * np.sqrt(found.variance)
        error = np.full_like(half, np.inf) if truth is None else abs(truth - found.mean)
        by_pixel = np.stack([np.ones_like(half), error <= own_half, error <= half, 2 * own_half, 2 * half])
        groups = {ALL: np.ones_like(half, bool)} | found.groups
        for sums, masks in ((self._sums, groups), (self._true_sums, true_groups(found, truth))):
            for group, mask in masks.items():
                if mask.any():
                    sums[group][patient] = sums[group].get(patient, 0) + by_pixel[:, mask].sum(1)
        for group, mask in groups.items():
            if truth is not None and mask.any():
                self._errors[group] += shares_by_step(error[mask]) * mask.mean() / self._cases[patient]
        return half

    def result(self) -> dict[str, Any]:
        """Widths are in the data's units.

        `constant_width` is the one width that covers as much overall. `group_constant_width` is the mean
        width if each group has its own constant, which covers as much of that group.
        """
        groups, names = self._pooled(self._sums), [ALL, *self._calibration.factors]
        widths = {
            group: 2 * (least_step(shares / shares.sum(), groups[group]["coverage"]) or 0)
            for group, shares in self._errors.items()
        }
        overall = widths.pop(ALL, None)
        by_group = sum(self._errors[group].sum() * width for group, width in widths.items())
        return {
            "groups": {name: groups[name] for name in names if name in groups},
            "true_groups": self._pooled(self._true_sums),
            "constant_width": overall or None,
            "group_constant_width": float(by_group / self._errors[ALL].sum()) if overall else None,
        }

    def _pooled(self, sums: Sums) -> dict[str, dict[str, Any]]:
        groups = {}
        for group, by_patient in sums.items():
            means = np.mean([own[1:] / own[0] for own in by_patient.values()], axis=0).tolist()
            before, after = means[:2] if self._errors else (None, None)
            groups[group] = {"patients": len(by_patient), "coverage_before": before, "coverage": after}
            groups[group] |= {"width_before": means[2], "width": means[3]}
        return groups


def true_groups(found: Reconstruction, truth: Array | None) -> dict[str, NDArray[np.bool_]]:
    """Group the pixels by the ground truth. The guarantee is not for these, but readers ask about them."""
    if truth is None or not found.domain.tissues:
        return {}
    groups = dict(replace(found, mean=truth).groups)
    if isinstance(found.domain, CT):
        around = replace(found, mean=median_filter(truth, _SURROUNDINGS, axes=(1, 2)))
        groups[DENSE] = around.groups["lung"] & (
            found.domain.physical_scale * (truth - around.mean) > _DENSE_HU
        )
    return groups


def interval_score(error: Array, half: Array, level: float) -> float:
    """Return the mean width plus a penalty for each miss (Gneiting and Raftery, 2007)."""
    return float((2 * half + 2 / (1 - level) * (abs(error) - half).clip(min=0)).mean())
