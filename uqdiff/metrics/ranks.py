"""Rank tests. If the draws are right the truth is one more of them, so its rank among them is uniform."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import scipy.stats
import torch
from torch import Tensor

from uqdiff.metrics.moments import Moments
from uqdiff.metrics.reference import Figures, Reference

TESTS = ("spread", "roughness", "misfit", "distance")
_TIE = 1e-9  # statistics that differ by less than this share are equal but for rounding


def truth_ranks(
    pieces: Iterable[Tensor], values: Moments, reference: Reference, ties: np.random.Generator
) -> Figures:
    """`rank_<test>`, between 0 and 1, for each test that applies."""
    assert reference.truth is not None
    centre = (values.count * values.mean + reference.truth) / (values.count + 1)
    own, others = _statistics(reference.truth[None], centre, reference), defaultdict(list)
    for draws in pieces:
        for name, statistic in _statistics(draws, centre, reference).items():
            others[name].append(statistic)
    ranks: Figures = {}
    for name, parts in others.items():
        gap = torch.cat(parts) - own[name]
        below, equal = int((gap < -_TIE * own[name]).sum()), int((gap.abs() <= _TIE * own[name]).sum())
        ranks[f"rank_{name}"] = (below + (equal + 1) * ties.uniform()) / (values.count + 1)
    return ranks


def _statistics(images: Tensor, centre: Tensor, reference: Reference) -> dict[str, Tensor]:
    """Each treats the truth and the draws alike."""

    def energy(x: Tensor) -> Tensor:
        return x.square().flatten(1).sum(1)

    r = images - centre
    statistics = {"spread": energy(r)}
    if max(r.shape[2:]) > 1:
        statistics["roughness"] = ((energy(r.diff(dim=2)) + energy(r.diff(dim=3))) / energy(r)).nan_to_num(0)
    # Without noise the truth fits exactly and any draw only to rounding, which is no fault.
    if reference.observation and reference.observation.sigma_y > 0:
        statistics["misfit"] = energy(
            reference.observation.y - reference.observation.operator.forward(images)
        )
    if reference.baseline is not None:  # a point that depends on y (Lemos et al., 2023)
        statistics["distance"] = energy(images - reference.baseline)
    return statistics


def rank_tests(cases: Sequence[Mapping[str, object]]) -> tuple[float | None, dict[str, dict[str, float]]]:
    """The overall p-value, by Bonferroni's rule, and each Kolmogorov-Smirnov test with its mean rank."""
    tests = {}
    for name in TESTS:
        if len(ranks := np.array([case[f"rank_{name}"] for case in cases if f"rank_{name}" in case])):
            tests[name] = {
                "p": float(scipy.stats.kstest(ranks, "uniform").pvalue),
                "mean_rank": float(ranks.mean()),
            }
    return min(len(tests) * min(test["p"] for test in tests.values()), 1.0) if tests else None, tests
