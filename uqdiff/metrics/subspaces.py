"""Variance by singular direction, and against the exact posterior. MRI counts with its complex values."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from uqdiff.metrics.moments import Moments
from uqdiff.metrics.reference import ExactPosterior, Figures

BANDS = 8


def by_band(values: Tensor) -> list[float]:
    """The mean of `values` [k] over equal shares of the singular directions, strongest first."""
    return [float(band.mean()) for band in values.tensor_split(BANDS)]


def subspace_figures(pixels: Tensor, observed: Tensor, directions: Tensor | None) -> Figures:
    """From variances by pixel and by singular direction. Their total is the same in every basis."""
    null = pixels.numel() - observed.numel()
    var_null = max(float(pixels.sum() - observed.sum()) / null, 0) if null else math.nan
    return {
        "var_observed": float(observed.mean()),
        "var_null": var_null,
        "variance_by_direction": [*by_band(observed), var_null]
        if directions is None
        else directions.tolist(),
    }


def against_exact(values: Moments, pieces: Iterable[Tensor], exact: ExactPosterior) -> Figures:
    """`variance_error` is the standard error of `variance`, from the scatter of the draws' own distances."""
    distances = torch.cat([(draws - values.mean).square().flatten(1).mean(1) for draws in pieces])
    uncertain = exact.variance > 1e-12 * exact.variance.max()
    return {
        "variance": float(values.variance.mean()),
        "variance_error": float(distances.std()) * math.sqrt(values.count) / (values.count - 1),
        "exact_variance": float(exact.variance.mean()),
        "variance_map_error": float((values.variance - exact.variance).norm() / exact.variance.norm()),
        "mean_error": float(((values.mean - exact.mean) ** 2 / exact.variance)[uncertain].mean().sqrt()),
    }
