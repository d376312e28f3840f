"""Pixel intervals, which are mean ± factor * scale, and how well they hold on a run.

There is one factor for each group of pixels. The groups and the scale come from the draws alone, so they are
known for a scan that has no ground truth.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.stats
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, median_filter

from uqdiff.conformal.risk import STEPS, least_step, shares_by_step
from uqdiff.domains import CT, Domain
from uqdiff.regions import Array

_QUARTERS = ("darkest quarter", "second quarter", "third quarter", "brightest quarter")
_SMOOTHING = 0.7  # pixels; the variance of a few draws is noisy
_FLOOR = 0.1  # of the image's mean deviation
_LEAST_SCALE = 1e-6  # of the image's RMS value, for a solver whose draws are all equal
ALL, DENSE = "all", "vessels and nodules"
_DENSE_HU, _SURROUNDINGS = 150, 7  # above the median of a square of so many pixels
Sums = dict[str, dict[str, Array]]  # by group and patient


def group_names(domain: Domain) -> list[str]:
    return list(domain.tissues or _QUARTERS)


def own_factor(level: float, draws: int) -> float:
    """Return the deviations within which one more Gaussian draw lies, with the probability `level`."""
    return float(scipy.stats.t.ppf((1 + level) / 2, draws - 1)) * math.sqrt(1 + 1 / draws)


@dataclass(frozen=True)
class Reconstruction:
    """The mean and the variance [C, H, W] of what is scored of a case's draws, in the data's units."""

    mean: Array
    variance: Array
    domain: Domain
    support: NDArray[np.bool_] | None = None  # [H, W], the pixels that MRI's coils see

    @cached_property
    def seen(self) -> NDArray[np.bool_]:
        return np.broadcast_to(True if self.support is None else self.support, self.mean.shape)

    @cached_property
    def scale(self) -> Array:
        deviation = np.sqrt(gaussian_filter(self.variance, _SMOOTHING, axes=(1, 2)))
        floor = _FLOOR * deviation.mean() + _LEAST_SCALE * (np.sqrt(np.square(self.mean).mean()) or 1)
        return np.asarray(deviation + floor)

    @cached_property
    def groups(self) -> dict[str, NDArray[np.bool_]]:
        """Each group's mask: the domain's tissues, or else the quarters of this mean by brightness."""
        values = self.domain.to_physical(torch.from_numpy(self.mean)).numpy()
        tissues = self.domain.tissues
        edges = [*tissues.values()][:-1] if tissues else np.quantile(values[self.seen], (0.25, 0.5, 0.75))
        numbers = np.searchsorted(edges, values)
        return {name: self.seen & (numbers == number) for number, name in enumerate(group_names(self.domain))}

    @cached_property
    def physical(self) -> Array:
        """The mean as one image [H, W], in the domain's physical unit."""
        return self.domain.to_physical(torch.from_numpy(self.mean)).mean(0).numpy()

    def half_width(self, factors: Mapping[str, float]) -> Array:
        return np.asarray(sum(factors[name] * mask for name, mask in self.groups.items()) * self.scale)


class Coverage:
    """Pools as the guarantee does: over each patient's pixels first, and then over the patients."""

    def __init__(self, factors: Mapping[str, float], level: float, patients: Sequence[str]) -> None:
        self._factors, self._level, self._cases = factors, level, Counter(patients)
        self._sums: Sums = defaultdict(dict)
        self._true_sums: Sums = defaultdict(dict)
        self._errors: dict[str, Array] = defaultdict(lambda: np.zeros(len(STEPS) + 1))  # by group

    def add(self, patient: str, found: Reconstruction, truth: Array | None, draws: int) -> Array:
        """Note a case, and return the half-width [C, H, W] of its intervals. `truth` is the true view."""
        half = found.half_width(self._factors)
        own_half = own_factor(self._level, draws) * np.sqrt(found.variance)
        error = np.full_like(half, np.inf) if truth is None else abs(truth - found.mean)
        by_pixel = np.stack([np.ones_like(half), error <= own_half, error <= half, 2 * own_half, 2 * half])
        groups = {ALL: found.seen} | found.groups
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
        groups, names = self._pooled(self._sums), [ALL, *self._factors]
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
