"""Condition the denoiser's Gaussian approximation of p(x0 | x) on a linear measurement."""

from collections.abc import Callable

import torch
from torch import Tensor

from uqdiff.operators.base import LinearOperator
from uqdiff.priors.base import Denoiser
from uqdiff.solvers.base import Problem


class Conditioning:
    """Dy = D + C A^T (A C A^T + noise)^-1 (y - A D), where C = sigma² dD/dx is applied by backward passes.

    With a `typical` variance and a spectral form the system is solved in the singular basis, where a
    diagonal preconditioner takes the operator's spectrum out of it. Each case has `copies` rows.
    """

    def __init__(self, problem: Problem, copies: int, iterations: int, typical: float | None) -> None:
        operator = problem.operator
        assert isinstance(operator, LinearOperator)
        self._problem, self._iterations, self._y = problem, iterations, problem.y.repeat_interleave(copies, 0)
        self._typical = None if operator.why_not_spectral else typical
        self._forward: Callable[[Tensor], Tensor] = operator.forward
        self._adjoint: Callable[[Tensor], Tensor] = operator.adjoint
        self._target, self._noise = self._y, self._y.new_tensor(problem.sigma_y**2)
        if self._typical:
            self._forward, self._adjoint = operator.spectral.vt, operator.spectral.v
            self._target, self._noise = problem.ybar.repeat_interleave(copies, 0), (problem.n**2).to(self._y)

    def __call__(self, denoiser: Denoiser, x: Tensor, sigma: float) -> tuple[Tensor, Tensor, Tensor]:
        """D, Dy, and the approximate log p(y | x) without its determinant."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            graph = denoiser(x, sigma)
        denoised = conditioned = graph.detach()
        scale = 1 / (self._noise + 1 / (2 / sigma**2 + 1 / self._typical)) if self._typical else 1
        misfit = residual = self._target - self._forward(denoised)
        p, v = scale * residual, torch.zeros_like(residual)
        energy, active = _dot(residual, p), torch.ones_like(misfit[:, :1], dtype=torch.bool)
        for _ in range(self._iterations):
            t = sigma**2 * torch.autograd.grad(graph, x, self._adjoint(p), retain_graph=True)[0]
            product = self._forward(t) + self._noise * p
            curvature = _dot(p, product)
            # A true covariance gives at least the noise's curvature. A learned Jacobian need not be one.
            active &= curvature.isfinite() & (curvature > _dot(p, self._noise * p) / 2)
            active &= _dot(residual, residual) > 1e-12 * _dot(misfit, misfit)
            step = energy / curvature
            conditioned = torch.where(
                active[..., None, None], conditioned + step[..., None, None] * t, conditioned
            )
            v, residual = (
                torch.where(active, v + step * p, v),
                torch.where(active, residual - step * product, 0),
            )
            before, energy = energy, _dot(residual, scale * residual)
            p = torch.where(active, scale * residual + energy / before * p, 0)
        conditioned = conditioned + 0 * _dot(misfit, misfit)[..., None, None]  # the guard must not hide a NaN
        return denoised, conditioned, -_dot(misfit, v)[:, 0] / 2

    def log_likelihood(self, x: Tensor) -> Tensor:
        return -(self._y - self._problem.operator.forward(x)).square().sum(1) / (2 * self._problem.sigma_y**2)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
