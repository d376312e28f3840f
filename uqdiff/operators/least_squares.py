"""Regularised least squares for linear operators."""

import math

import torch
from torch import Tensor

from uqdiff.operators.base import LinearOperator, Operator

CG_ITERATIONS = 200
_CG_TOLERANCE = 1e-6
_LEAST_FREEDOM = 200  # which gives a deviation to 5%


def ridge(operator: LinearOperator, y: Tensor, rho: float) -> Tensor:
    """argmin_w |y - A w|² + rho |w|²: exact through the spectral form, else by conjugate gradients."""
    if operator.why_not_spectral:
        return _conjugate_gradients(operator, operator.adjoint(y), rho)
    spectral = operator.spectral
    return spectral.v(spectral.ut(y) * (spectral.s / (spectral.s**2 + rho)).to(y))


def _conjugate_gradients(operator: LinearOperator, b: Tensor, rho: float) -> Tensor:
    """Solve (A^T A + rho I) w = b. Each row stops by itself, so none influences another."""

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum((1, 2, 3), keepdim=True)

    w, residual, p = torch.zeros_like(b), b, b
    energy = dot(b, b)
    enough = _CG_TOLERANCE**2 * energy
    for _ in range(CG_ITERATIONS):
        product = operator.adjoint(operator.forward(p)) + rho * p
        step = torch.where(energy <= enough, 0, energy / dot(p, product))
        w, residual = w + step * p, residual - step * product
        previous, energy = energy, dot(residual, residual)
        p = residual + torch.where(previous <= enough, 0, energy / previous) * p
    return w


def noise_from_residual(operator: Operator, y: Tensor) -> float | None:
    """The noise level of y [m], from the part that no image explains; None if that is too small."""
    if operator.why_not_spectral or (freedom := len(y) - len(operator.spectral.s)) < _LEAST_FREEDOM:
        return None
    spectral = operator.spectral
    explained = operator.forward(spectral.v(spectral.ut(y[None]) / spectral.s))
    return float((y - explained).norm() / math.sqrt(freedom))
