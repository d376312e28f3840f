"""Bring a measured sinogram [views, bins] into the form that a projector models."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, lsqr

from uqdiff.operators.base import LinearOperator as Linear
from uqdiff.support.errors import UqdiffError
from uqdiff.tasks.scanner import noise_from_residual

Array = NDArray[np.float64]
_ITERATIONS = 60


def linearised(values: Array, air: float, hardening: float) -> Array:
    """Take off what air reads, and undo the beam's hardening with a parabola."""
    y = values - air
    return y + hardening * y**2


def rebinned(values: Array, group: int) -> Array:
    """Average the bins in groups. Those that are left over at the end are dropped."""
    count = values.shape[-1] // group
    return np.asarray(values[..., : count * group].reshape(*values.shape[:-1], count, group).mean(-1))


def find_offset(values: Array, angles: Array, least_arc: float) -> float:
    """Return how many bins the axis lies beyond the detector's middle, from [slices, views, bins].

    The object's centre of mass swings about the axis as a sine of the angle. That needs all of it in view.
    """
    if np.ptp(angles) < least_arc:
        raise UqdiffError(
            f"To find the axis takes views over {least_arc:g} degrees. Give task.offset in bins."
        )
    masses, radians = values.sum(0), np.radians(angles)
    centres = masses @ np.arange(masses.shape[1]) / masses.sum(1)
    terms = np.stack([np.ones_like(radians), np.cos(radians), np.sin(radians)], 1)
    return round(float(np.linalg.lstsq(terms, centres)[0][0]) - (len(masses[0]) - 1) / 2, 2)


def evenly(candidates: NDArray[np.bool_], angles: Array, count: int | None) -> NDArray[np.bool_]:
    """Choose `count` of the candidate views, or all, at even steps in the order of their angles."""
    indices = np.flatnonzero(candidates)[np.argsort(angles[candidates], kind="stable")]
    if count is None or count >= len(indices):
        return candidates.copy()
    span = np.ptp(angles[indices])
    # After half a turn or a whole one, the last view would nearly repeat the first.
    goes_round = any(span <= turn < span * (count + 1) / count for turn in (180, 360))
    places = np.linspace(0, len(indices) - 1, count, endpoint=not goes_round)
    return np.isin(np.arange(len(angles)), indices[np.rint(places).astype(int)])


def unexplained_noise(operator: Linear, y: Array) -> float | None:
    """Estimate the noise from what least squares leaves of `y` [m]. That takes in errors of the model."""
    pixels = math.prod(operator.shape)
    if len(y) < 2 * pixels:
        return noise_from_residual(operator, torch.from_numpy(y))
    matrix = LinearOperator(
        (len(y), pixels),
        matvec=lambda x: operator.forward(torch.from_numpy(x).double().view(1, *operator.shape))[0].numpy(),
        rmatvec=lambda r: operator.adjoint(torch.from_numpy(r)[None]).numpy().ravel(),
        dtype=float,
    )
    return float(lsqr(matrix, y, iter_lim=_ITERATIONS)[3] / math.sqrt(len(y) - pixels))
