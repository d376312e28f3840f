"""One case's pixel intervals: mean ± factor * scale, with one factor for each group of pixels.

The groups and the scale come from the draws alone, so they are known for a scan that has no truth.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.stats
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from uqdiff.domains import Domain
from uqdiff.regions import Array

_QUARTERS = ("darkest quarter", "second quarter", "third quarter", "brightest quarter")
_SMOOTHING = 0.7  # pixels; the variance of a few draws is noisy
_FLOOR = 0.1  # of the image's mean deviation
_LEAST_SCALE = 1e-6  # of the image's RMS value, for a solver whose draws are all equal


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
        edges = [*tissues.values()][:-1] if tissues else np.quantile(values, (0.25, 0.5, 0.75))
        numbers = np.searchsorted(edges, values)
        return {name: numbers == number for number, name in enumerate(group_names(self.domain))}

    def half_width(self, factors: Mapping[str, float]) -> Array:
        return np.asarray(sum(factors[name] * mask for name, mask in self.groups.items()) * self.scale)
