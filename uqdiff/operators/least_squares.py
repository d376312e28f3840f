"""Regularised least squares for linear operators."""

import torch
from torch import Tensor

from uqdiff.operators.base import LinearOperator

CG_ITERATIONS = 200
_CG_TOLERANCE = 1e-6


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
