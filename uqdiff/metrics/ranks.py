"""Rank tests. If the draws are right the truth is one more of them, so its rank among them is uniform."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import scipy.stats
from torch import Tensor

from uqdiff.metrics.features import misfits
from uqdiff.metrics.target import Target, over_pieces

TESTS = ("spread", "roughness", "misfit", "distance")
_TIE = 1e-9  # statistics that differ by less than this share are equal but for rounding


def truth_ranks(
    pieces: Iterable[Tensor],
    count: int,
    mean: Tensor,
    of_draws: Tensor | None,
    target: Target,
    ties: np.random.Generator,
) -> dict[str, float]:
    """Return the truth's rank among `count` draws, between 0 and 1, for each of `TESTS` that applies.

    `of_draws` holds the draws' misfits. Without noise there are none: the truth would fit exactly and any
    draw only to rounding, which is no fault.
    """
    assert target.truth is not None
    centre = (count * mean + target.truth) / (count + 1)
    own = _statistics(target.truth[None], centre, target)
    others = over_pieces(_statistics(draws, centre, target) for draws in pieces)
    if of_draws is not None and (of_truth := misfits(target.truth[None], target)) is not None:
        own["misfit"], others["misfit"] = of_truth, of_draws
    ranks = {}
    for name in filter(others.__contains__, TESTS):
        gap = others[name] - own[name]
        below, equal = int((gap < -_TIE * own[name]).sum()), int((gap.abs() <= _TIE * own[name]).sum())
        ranks[name] = (below + (equal + 1) * ties.uniform()) / (count + 1)
    return ranks


def _statistics(images: Tensor, centre: Tensor, target: Target) -> dict[str, Tensor]:
    """Compute each test's statistic for each image. They treat the truth and the draws alike."""

    def energy(x: Tensor) -> Tensor:
        return x.square().flatten(1).sum(1)

    r = images - centre
    statistics = {"spread": energy(r)}
    if max(r.shape[2:]) > 1:
        statistics["roughness"] = ((energy(r.diff(dim=2)) + energy(r.diff(dim=3))) / energy(r)).nan_to_num(0)
    if target.baseline is not None:  # a point that depends on y (Lemos et al., 2023)
        statistics["distance"] = energy(images - target.baseline)
    return statistics


def rank_tests(cases: Sequence[Mapping[str, object]]) -> tuple[float | None, dict[str, dict[str, float]]]:
    """Return the overall p-value by Bonferroni's rule, and each Kolmogorov-Smirnov test's result."""
    tests = {}
    for name in TESTS:
        if len(ranks := np.array([case[f"rank_{name}"] for case in cases if f"rank_{name}" in case])):
            p = float(scipy.stats.kstest(ranks, "uniform").pvalue)
            tests[name] = {"p": p, "mean_rank": float(ranks.mean())}
    return min(len(tests) * min(test["p"] for test in tests.values()), 1.0) if tests else None, tests
