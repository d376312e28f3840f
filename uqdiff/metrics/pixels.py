"""Calibration pixel by pixel, against a truth."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import scipy.stats
import torch
from torch import Tensor

from uqdiff.metrics.moments import Moments

Z_95 = 1.96
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
SCALES = torch.logspace(-4, 4, 8001, dtype=torch.float64)  # candidates for the conformal scale
_SORTED_VALUES = 2**20  # at a time


def expected_coverage(draws: int) -> float:
    """Return the coverage of mean ± 1.96 deviations for exact Gaussian draws. It is 0.946 at K = 100."""
    return float(1 - 2 * scipy.stats.t.sf(Z_95 / math.sqrt(1 + 1 / draws), draws - 1))


def ause(variance: Tensor, squared_error: Tensor) -> Tensor:
    """Return the area under the sparsification error (Ilg et al., 2018), over the mean squared error.

    It is 0 if the variance ranks the pixels exactly as their errors do.
    """
    errors, kept = squared_error.flatten(), torch.arange(1, squared_error.numel() + 1)
    by_variance = errors[variance.flatten().argsort(stable=True)].cumsum(0) / kept
    return (by_variance - errors.sort().values.cumsum(0) / kept).mean() / errors.mean()


class OrderStatistics(NamedTuple):
    crps: float
    coverage: list[float]  # at each of LEVELS
    expected_coverage: list[float]  # by exact draws


def order_statistics(pieces: Callable[[], Iterable[Tensor]], count: int, truth: Tensor) -> OrderStatistics:
    """Compute the unbiased CRPS, and the coverage of central intervals between order statistics.

    Of K exact draws, the j-th lowest and the j-th highest enclose the truth with probability
    (K + 1 - 2 j) / (K + 1).
    """
    ranks = torch.tensor([min(max(round((count + 1) * (1 - level) / 2), 1), count // 2) for level in LEVELS])
    weights = (2 * torch.arange(1, count + 1).double() - count - 1) / (count * (count - 1))
    flat, width = truth.flatten(), max(_SORTED_VALUES // count, 1)
    crps, covered = 0.0, torch.zeros(len(LEVELS), dtype=torch.float64)
    for start in range(0, len(flat), width):
        part = slice(start, start + width)
        ordered = torch.cat([piece.flatten(1)[:, part].clone() for piece in pieces()]).sort(0).values
        crps += float(((ordered - flat[part]).abs().mean(0) - weights @ ordered).sum())
        covered += ((ordered[ranks - 1] <= flat[part]) & (flat[part] <= ordered[count - ranks])).sum(1)
    expected = (count + 1 - 2 * ranks).double() / (count + 1)
    return OrderStatistics(crps / len(flat), (covered / len(flat)).tolist(), expected.tolist())


def score_histogram(views: Moments, truth: Tensor) -> Tensor:
    """Return the share of pixels that the interval first covers at each of `SCALES`, then the rest."""
    needed = ((views.mean - truth).abs() / (Z_95 * views.variance.sqrt())).nan_to_num(0)
    return (
        torch.bincount(torch.bucketize(needed.flatten(), SCALES), minlength=len(SCALES) + 1) / truth.numel()
    )


def conformal(fitting: Tensor, checking: Tensor) -> dict[str, float]:
    """Find the scale that covers 95% of the histogram `fitting`, and how much it covers of `checking`."""
    index = int(torch.searchsorted(fitting.cumsum(0) / fitting.sum(), 0.95))
    if index >= len(SCALES):
        return {}
    coverage = checking[: index + 1].sum() / checking.sum()
    return {"conformal_scale": float(SCALES[index]), "conformal_coverage": float(coverage)}
