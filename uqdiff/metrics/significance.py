"""How sure a run's figures are: 95% intervals of the pooled metrics, and paired tests between solvers."""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.stats

from uqdiff.metrics.table import Metric, Scores

_RESAMPLES = 400
LEVEL = 0.05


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


class Comparison(NamedTuple):
    """The mean over patients of the first solver's value less the second's."""

    first: str
    second: str
    difference: float
    low: float
    high: float
    p: float


def compare(
    values: Mapping[str, Sequence[float | None]], patients: Sequence[str], against: str | None = None
) -> list[Comparison]:
    """Make a paired t-test over patients for every pair of solvers. `values` holds each one's, case by case.

    With `against`, only the pairs with that solver are tested, and it is the second of each.
    The intervals and p-values are corrected for the number of pairs by Bonferroni's rule. So all intervals
    hold together with 95%, and one excludes 0 exactly when its p is below 0.05.
    """
    pairs, groups, found = list(combinations(values, 2)), np.array(patients), []
    if against is not None:
        pairs = [(label, against) for label in values if label != against and against in values]
    for first, second in pairs:
        by_case = np.array(values[first], float) - np.array(values[second], float)
        usable = np.isfinite(by_case)
        means = np.array(
            [by_case[usable & (groups == patient)].mean() for patient in np.unique(groups[usable])]
        )
        if len(means) < 2:
            continue
        mean, error, freedom = float(means.mean()), float(scipy.stats.sem(means)), len(means) - 1
        half = error * float(scipy.stats.t.isf(LEVEL / (2 * len(pairs)), freedom))
        p = 2 * float(scipy.stats.t.sf(abs(mean) / error, freedom)) if error else float(mean == 0)
        found.append(Comparison(first, second, mean, mean - half, mean + half, min(p * len(pairs), 1)))
    return found
