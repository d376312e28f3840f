"""Condition the denoiser's Gaussian approximation of p(x0 | x) on a linear measurement."""

from functools import partial

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.operators.conjugate_gradients import LinearMap
from uqdiff.priors.base import Denoiser
from uqdiff.solvers.matrix_free import solve_for_measurements

_EXHAUSTED = 1e-8  # a direction with a smaller share of new energy is rounding error


class Conditioning:
    """Dy = D + C A^T (A C A^T + noise)^-1 (y - A D), where C = sigma² dD/dx is applied by backward passes.

    The system is solved by generalised conjugate residuals, whose iterates are GMRES's. A learned Jacobian
    is neither symmetric nor positive, and with it plain conjugate gradients now and then take a huge step
    that ruins a draw. Here the residual cannot grow.

    With a `typical` variance and a spectral form the system is solved in the singular basis, where a
    diagonal preconditioner takes the operator's spectrum out of it. With `inner_steps` as well, an
    inexact solution for that variance is the preconditioner, and needs no SVD. Each case has `copies` rows.
    """

    def __init__(
        self,
        problem: Problem,
        copies: int,
        iterations: int,
        typical: float | None,
        inner_steps: int | None = None,
    ) -> None:
        operator = problem.operator
        assert isinstance(operator, LinearOperator)
        self._problem, self._iterations, self._y = problem, iterations, problem.y.repeat_interleave(copies, 0)
        self._operator, self._inner_steps = operator, inner_steps
        self._typical = None if inner_steps is None and operator.why_not_spectral else typical
        self._forward: LinearMap = operator.forward
        self._adjoint: LinearMap = operator.adjoint
        self._target, self._noise = self._y, self._y.new_full((), problem.sigma_y**2)
        if self._typical and inner_steps is None:
            self._forward, self._adjoint = operator.spectral.vt, operator.spectral.v
            self._target, self._noise = problem.ybar.repeat_interleave(copies, 0), (problem.n**2).to(self._y)

    def __call__(self, denoiser: Denoiser, x: Tensor, sigma: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return D, Dy, and the approximate log p(y | x) without its determinant."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            graph = denoiser(x, sigma)
        denoised = conditioned = graph.detach()
        precondition, weigh = self._preconditioners(sigma)
        misfit = residual = self._target - self._forward(denoised)
        v, earlier = torch.zeros_like(misfit), list[tuple[Tensor, Tensor, Tensor, Tensor]]()
        for _ in range(self._iterations):
            p = precondition(residual)
            t = sigma**2 * torch.autograd.grad(graph, x, self._adjoint(p), retain_graph=True)[0].flatten(1)
            q = self._forward(t.view_as(x)) + self._noise * p
            whole = _dot(q, weigh(q))
            for p_i, t_i, q_i, weighed_i in earlier:
                overlap = _dot(q, weighed_i)
                p, t, q = p - overlap * p_i, t - overlap * t_i, q - overlap * q_i
            new = _dot(q, weigh(q))
            unit = torch.where(new > _EXHAUSTED * whole, new.rsqrt(), 0)
            earlier.append((p := unit * p, t := unit * t, q := unit * q, weighed := weigh(q)))
            step = _dot(residual, weighed)
            conditioned, v, residual = conditioned + (step * t).view_as(x), v + step * p, residual - step * q
        return denoised, conditioned, -_dot(misfit, v)[:, 0] / 2

    def _preconditioners(self, sigma: float) -> tuple[LinearMap, LinearMap]:
        """Return the map from a residual to a search direction, and the linear one that weighs residuals."""
        if not self._typical:
            return torch.clone, torch.clone
        variance = 1 / (2 / sigma**2 + 1 / self._typical)
        if self._inner_steps is None:
            scale = 1 / (self._noise + variance)
            return scale.mul, scale.mul
        solve = partial(solve_for_measurements, self._operator, rho=self._problem.sigma_y**2 / variance)
        return partial(solve, steps=self._inner_steps), partial(solve, steps=0)

    def log_likelihood(self, x: Tensor) -> Tensor:
        return -(self._y - self._problem.operator.forward(x)).square().sum(1) / (2 * self._problem.sigma_y**2)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
