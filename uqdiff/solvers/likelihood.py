"""The likelihood step of DAPS and PnP-DM: a draw from exp(-|y - A(w)|² / 2 tau² - |w - centre|² / 2 R²)."""

import math

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.rng import Rng
from uqdiff.solvers.base import Steps
from uqdiff.solvers.matrix_free import RidgeSolver
from uqdiff.solvers.steps import steer
from uqdiff.support.settings import Positive, settings


@settings
class LikelihoodSolver(RidgeSolver):
    """The settings of the step, and the step itself.

    Without `gamma` the draw is exact, which needs a linear operator. With `gamma` it has the distribution
    of `langevin_steps` Langevin steps, bias included: in closed form if the operator is spectral, else by
    the loop.
    """

    tau: Positive | None = None  # the noise level that the step assumes; None is the true one
    relative: bool = False  # tau is a multiple of the true noise level
    gamma: Positive | None = None
    langevin_steps: Steps = 100

    def likelihood_step(
        self, problem: Problem, centre: Tensor, radius: float, rng: Rng, decay: float = 1
    ) -> Tensor:
        """Draw near `centre`, within about `radius`, under the likelihood. `decay` multiplies gamma."""
        tau, operator = self._tau(problem), problem.operator
        gamma = self.gamma * decay if self.gamma else None
        if self.has_svd(problem):
            return closed_form(problem, centre, radius, tau, gamma, self.langevin_steps, rng)
        if gamma:
            return langevin(problem, centre, radius, tau, gamma, self.langevin_steps, rng)
        w = centre + radius * rng.normal(problem.shape)  # perturb both terms, then minimise: an exact draw
        y = problem.y + tau * rng.normal(problem.y.shape[1:])
        return w + self.ridge(problem, y - operator.forward(w), (tau / radius) ** 2)

    def step_objection(self, problem: Problem, radii: list[float], decays: list[float]) -> str | None:
        linear, tau = isinstance(problem.operator, LinearOperator), self._tau(problem)
        if self.gamma is None and not linear:
            step = 0.5 / ((problem.operator_norm / tau) ** 2 + 1 / min(radii) ** 2) if tau else 1e-5
            return (
                "a non-linear operator needs Langevin steps; set gamma, their size, as in --set "
                f"solver.gamma={step:.1e}"
            )
        if self.gamma is None:
            return None
        if tau == 0:
            return "Langevin steps need a positive tau; set tau, or set gamma to null for the exact draw"
        stiffness = (problem.operator_norm / tau) ** 2 if linear else 0
        limit = min(2 / (decay * (stiffness + 1 / r**2)) for r, decay in zip(radii, decays, strict=True))
        if self.gamma >= limit:
            return f"its Langevin steps diverge with gamma = {self.gamma:g}; keep it below {limit:.3g}"
        return None

    def _tau(self, problem: Problem) -> float:
        if self.tau is None:
            return problem.sigma_y
        return self.tau * problem.sigma_y if self.relative else self.tau


def closed_form(
    problem: Problem, centre: Tensor, radius: float, tau: float, gamma: float | None, steps: int, rng: Rng
) -> Tensor:
    """Along each singular direction the loop is a scalar linear recursion, so it sums to one Gaussian."""
    signal = (problem.s * radius) ** 2
    gain = torch.cat([signal / (signal + tau**2), signal.new_zeros(1)])  # the last entry is the null space
    variance = torch.cat([tau**2 / (signal + tau**2), signal.new_ones(1)]) * radius**2
    if gamma is not None:
        rate = gamma / variance  # a step multiplies the distance to the mean by q = 1 - rate
        log_q = torch.where(rate < 1, (-rate).log1p(), (rate - 1).log())
        gain = gain * (1 - (1 - rate) ** steps)
        variance = variance * -(2 * steps * log_q).expm1() / (1 - rate / 2)
    sd = variance.sqrt()
    return steer(problem, centre, sd[-1], rng.normal(problem.shape), gain[:-1], sd[:-1])


def langevin(
    problem: Problem, centre: Tensor, radius: float, tau: float, gamma: float, steps: int, rng: Rng
) -> Tensor:
    w = centre
    for _ in range(steps):
        drift = problem.misfit_gradient(w) / (2 * tau**2) + (w - centre) / radius**2
        w = w - gamma * drift + math.sqrt(2 * gamma) * rng.normal(problem.shape)
    return w
