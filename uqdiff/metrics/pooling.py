"""From the figures of each case to those of a run, with intervals."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

from uqdiff.metrics.reference import Figures

# Ratios of means over cases. Every other figure is a mean over the cases that have it.
RATIOS = {
    "variance_ratio": ("variance", "exact_variance"),
    "null_over_observed": ("var_null", "var_observed"),
    "spread_over_error": ("spread", "squared_error"),
    "box_spread_over_error": ("box_spread", "box_squared_error"),
    "outside_spread_over_error": ("outside_spread", "outside_squared_error"),
}
_RESAMPLES = 400


def pooled(cases: Sequence[Figures], name: str) -> Any:
    """A number or a list; NaN where no case has one."""
    if name in RATIOS:
        top, bottom = (pooled(cases, part) for part in RATIOS[name])
        return top / bottom if bottom else math.nan
    with warnings.catch_warnings(action="ignore"):  # of the mean of nothing
        return np.nanmean([case[name] for case in cases if name in case], axis=0).tolist()


def intervals(
    cases: Sequence[Figures], patients: Sequence[str], names: Sequence[str], rng: np.random.Generator
) -> dict[str, list[float]]:
    """95% intervals from a bootstrap over patients, whose slices are not independent.

    Its percentiles are too close for few patients, so its deviation is used with Student's t.
    """
    groups = np.unique(patients, return_inverse=True)[1]
    count = int(groups.max(initial=-1)) + 1
    if count < 2:
        return {}
    weights = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)[:, groups].astype(float)
    factor = scipy.stats.t.ppf(0.975, count - 1) * math.sqrt(count / (count - 1))

    def resampled(name: str) -> Any:
        if name in RATIOS:
            return np.divide(*map(resampled, RATIOS[name]))
        values = np.array([case.get(name, math.nan) for case in cases])
        return weights @ np.nan_to_num(values) / (weights @ np.isfinite(values))

    found = {}
    with warnings.catch_warnings(action="ignore"):  # of resamples without a scored case
        for name in names:
            value, half = pooled(cases, name), factor * float(np.nanstd(resampled(name)))
            if math.isfinite(value + half):
                low, high = (
                    -math.inf if "psnr" in name or "ssim" in name else 0,
                    1 if "coverage" in name else math.inf,
                )
                found[name] = [max(value - half, low), min(value + half, high)]
    return found
