"""Intervals for a run's pooled metrics."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import scipy.stats

from uqdiff.metrics.table import Metric, Scores

_RESAMPLES = 400


def intervals(
    cases: Sequence[Scores], patients: Sequence[str], metrics: Sequence[Metric], rng: np.random.Generator
) -> dict[str, list[float]]:
    """Return 95% intervals from a bootstrap over patients, whose slices are not independent.

    Its percentiles are too close for few patients, so its deviation is used with Student's t.
    """
    groups = np.unique(patients, return_inverse=True)[1]
    count = int(groups.max(initial=-1)) + 1
    if count < 2:
        return {}
    weights = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)[:, groups].astype(float)
    factor = scipy.stats.t.ppf(0.975, count - 1) * math.sqrt(count / (count - 1))
    found = {}
    with warnings.catch_warnings(action="ignore"):  # of resamples without a scored case
        for metric in metrics:
            value, half = metric.pooled(cases), factor * float(np.nanstd(metric.weighted(cases, weights)))
            if math.isfinite(value + half):
                low, high = metric.bounds
                found[metric.name] = [max(value - half, low), min(value + half, high)]
    return found
