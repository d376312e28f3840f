"""Calibration pixel by pixel, against a truth."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.stats
import torch
from torch import Tensor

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


def order_statistics(
    pieces: Iterable[Tensor], count: int, truth: Tensor, device: torch.device | str = "cpu"
) -> OrderStatistics:
    """Compute the unbiased CRPS, and the coverage of central intervals between order statistics.

    Of K exact draws, the j-th lowest and the j-th highest enclose the truth with probability
    (K + 1 - 2 j) / (K + 1). A truth that ties with draws takes each of their places with equal chance.
    """
    ranks = torch.tensor([min(max(round((count + 1) * (1 - level) / 2), 1), count // 2) for level in LEVELS])
    flat, width = truth.flatten(), max(_SORTED_VALUES // count, 1)
    crps, covered = 0.0, torch.zeros(len(LEVELS), dtype=torch.float64)
    for true, block in zip(flat.split(width), _by_pixels(pieces, count, len(flat), width), strict=True):
        scores, first, last = (part.cpu() for part in _against_sorted((block - true).to(device)))
        crps += float(scores.sum())
        inside = torch.minimum(last, count - ranks[:, None]) - torch.maximum(first, ranks[:, None]) + 1
        covered += (inside.clamp(min=0).double() / (last - first + 1)).sum(1)
    expected = (count + 1 - 2 * ranks).double() / (count + 1)
    return OrderStatistics(crps / len(flat), (covered / len(flat)).tolist(), expected.tolist())


def _against_sorted(errors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From the draws' `errors` [K, pixels], return each pixel's CRPS and the truth's first and last
    possible place."""
    count, rows = len(errors), errors.T.contiguous()
    # NumPy sorts several times as fast as PyTorch on a CPU.
    ordered = torch.from_numpy(np.sort(rows.numpy())) if rows.is_cpu else rows.sort().values
    weights = torch.arange(1 - count, count, 2, dtype=rows.dtype, device=rows.device) / (count * (count - 1))
    zeros = ordered.new_zeros(len(ordered), 1)
    first, last = (torch.searchsorted(ordered, zeros, side=side)[:, 0] for side in ("left", "right"))
    return ordered.abs().mean(1) - ordered @ weights, first, last


def _by_pixels(pieces: Iterable[Tensor], count: int, pixels: int, width: int) -> Iterator[Tensor]:
    """Turn pieces of `count` draws into blocks [count, width] of pixels, reading the pieces only once.

    What does not fit in one block waits in a temporary file, block after block.
    """
    if pixels <= width:
        yield torch.cat([piece.flatten(1) for piece in pieces])
        return
    starts, done = range(0, pixels, width), 0
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            for start, part in zip(starts, piece.flatten(1).double().split(width, dim=1), strict=True):
                file.seek(8 * (start * count + done * part.shape[1]))
                file.write(part.numpy().tobytes())
            done += len(piece)
        file.seek(0)
        for start in starts:
            size = count * min(width, pixels - start)
            yield torch.from_numpy(np.frombuffer(bytearray(file.read(8 * size)))).view(count, -1)


def score_histogram(mean: Tensor, variance: Tensor, truth: Tensor) -> Tensor:
    """Return the share of pixels that the interval first covers at each of `SCALES`, then the rest."""
    needed = ((mean - truth).abs() / (Z_95 * variance.sqrt())).nan_to_num(0)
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
