"""The steps of `Kinetic`, in the BAOAB order: a kick by the force, half a drift, friction, half a drift.

At the level sigma, a chain's target is p_sigma(z) times the likelihood. Its mass is the largest curvature
that this can have, 1 / sigma² plus the likelihood's, so one step size suits every direction. The probability
flow carries the unmeasured part on to the next level, so that the chain does not lag behind.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.operators.conjugate_gradients import conjugate_gradients
from uqdiff.rng import Rng

_LEAST_SHARE = 0.02  # of a direction's noise variance is left, however large sigma is
_LEAST_NOISE = 1e-5  # in the prior's units; it stands in for a measurement without noise
_OVERSHOOT_RATE = 0.1  # per step; one that followed the chain at once would heat it


@dataclass(frozen=True)
class Dynamics:
    step_size: float
    kept: float  # the share of the momentum that outlasts a step
    sigma_trusted: Tensor  # [B, 1]
    most_trusted: float  # no row's level is higher; knowing that needs no wait for the device
    overshoot: float

    def pace(self, sigma: float) -> Tensor:
        """Return the share [B, 1] of its full speed at which a chain moves in the unmeasured directions."""
        return sigma / self.sigma_trusted.clamp(min=sigma)

    def advance(self, momentum: Tensor, force: Tensor, fresh: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the momentum after one step, and the drift over that step."""
        kicked = momentum + self.step_size * force
        momentum = self.kept * kicked + math.sqrt(1 - self.kept**2) * fresh
        return momentum, self.step_size / 2 * (kicked + momentum)


class SpectralChain:
    """Works along the singular directions. A name that ends in _j holds singular coordinates [B, k].

    The momentum is an image plus V times some coordinates, which saves a product with V in each step.
    """

    def __init__(self, problem: Problem, rng: Rng, sigma: float, dynamics: Dynamics) -> None:
        self._problem, self._rng, self._dynamics = problem, rng, dynamics
        self._spectral = problem.operator.spectral
        self._noise = (problem.n.clamp(min=_LEAST_NOISE) ** 2).to(problem.y)
        z, variance = sigma * rng.normal(problem.shape), self._variance(sigma)
        perturbed = problem.ybar + variance.sqrt() * problem.singular_normal(rng)
        self.z = z + self._spectral.v(sigma**2 / (sigma**2 + variance) * (perturbed - self._spectral.vt(z)))
        self._momentum, self._momentum_j = rng.normal(problem.shape), torch.zeros_like(perturbed)
        self._overshoot_j = torch.zeros_like(perturbed)

    def _variance(self, sigma: float) -> Tensor:
        """z carries noise of its own. Taking that off the measurement's keeps the modes' weights right."""
        return torch.maximum(self._noise - sigma**2, _LEAST_SHARE * self._noise)

    def _next_overshoot(self, pull_j: Tensor, sigma: float) -> Tensor:
        """Where n² - sigma² is negative, aim past the measurement by what the denoiser takes back.

        That is where a likelihood with this negative variance is stationary. Without it the denoiser takes
        a clean measurement for a noisy one, and the modes' weights lean towards the prior.
        """
        wanted = -self._dynamics.overshoot * (1 - self._noise / sigma**2).clamp(min=0) * pull_j
        return self._overshoot_j.lerp(wanted, _OVERSHOOT_RATE)

    def step(self, denoised: Tensor, sigma: float, sigma_next: float) -> None:
        pull, is_held = denoised - self.z, sigma_next == sigma  # the pull is sigma² times the prior's score
        variance = self._noise if is_held else self._variance(sigma)
        measured, pace = sigma**2 / (sigma**2 + variance), self._dynamics.pace(sigma)
        # The null space moves on the scale `reach`, and each singular direction on its own.
        reach = pace * sigma
        image_reach = reach[..., None, None]
        reach_j = (pace + (1 - pace) * measured) * (1 / sigma**2 + 1 / variance).rsqrt()

        fresh = self._rng.normal(self._problem.shape)
        self._momentum, drift = self._dynamics.advance(self._momentum, image_reach / sigma**2 * pull, fresh)
        z_j, pull_j, drift_j = self._spectral.vt_each(self.z, pull, drift)
        misfit_j = self._problem.ybar + self._overshoot_j - z_j
        force_j = reach_j / variance * misfit_j + (reach_j - reach) / sigma**2 * pull_j
        self._momentum_j, further_j = self._dynamics.advance(self._momentum_j, force_j, 0)

        flow = 1 - sigma_next / sigma
        overshoot_j = torch.zeros_like(z_j) if is_held else self._next_overshoot(pull_j, sigma)
        change_j = (reach_j - reach) * drift_j + reach_j * further_j - flow * measured * pull_j
        change_j += overshoot_j - self._overshoot_j
        self.z = self.z + image_reach * drift + flow * pull + self._spectral.v(change_j)
        self._overshoot_j = overshoot_j

    def unmeasured(self, x: Tensor, sigma: float) -> Tensor:
        """Keep the directions of `x` in which the measurement's noise is above sigma."""
        return x - self._spectral.v(sigma**2 / (sigma**2 + self._noise) * self._spectral.vt(x))


class IterativeChain:
    """For use without an SVD. It divides by the mass by conjugate gradients, or by the solver's `ridge`.

    It keeps the measurement's whole noise, so its modes lean towards the prior. It overshoots in every
    measured direction alike, which suits a measurement whose noise is low.
    A force is held as an image x and a measurement y, and stands for x / sigma² + Aᵀ y / sigma_y².
    """

    def __init__(
        self,
        problem: Problem,
        rng: Rng,
        sigma: float,
        dynamics: Dynamics,
        ridge: Callable[[Tensor, float], Tensor] | None,
    ) -> None:
        assert isinstance(problem.operator, LinearOperator)
        self._problem, self._operator, self._rng, self._dynamics = problem, problem.operator, rng, dynamics
        self._ridge = ridge
        x, y = self._random_force(sigma)
        self.z = self._over_mass(x, y + problem.y, sigma)
        self._velocity = self._over_mass(*self._random_force(sigma), sigma)
        self._overshoot = torch.zeros_like(self.z)

    def step(self, denoised: Tensor, sigma: float, sigma_next: float) -> None:
        pull, held_back = denoised - self.z, 1 - self._dynamics.pace(sigma)[..., None, None]
        wanted = -self._dynamics.overshoot * pull * (sigma_next != sigma)
        self._overshoot = self._overshoot.lerp(wanted, _OVERSHOOT_RATE)
        residual = self._problem.y - self._operator.forward(self.z - self._overshoot)
        x, y = self._random_force(sigma)
        kick, fresh = self._over_mass(torch.cat([pull, x]), torch.cat([residual, y]), sigma).chunk(2)
        if sigma < self._dynamics.most_trusted:
            kick = kick - held_back * self.unmeasured(kick, sigma)
        velocity, drift = self._dynamics.advance(self._velocity, kick, fresh)
        flow = 1 - sigma_next / sigma
        self.z = self.z + drift + self.unmeasured(flow * pull - held_back * drift, sigma)
        self._velocity = sigma_next / sigma * velocity

    def unmeasured(self, x: Tensor, sigma: float) -> Tensor:
        """Keep the directions of `x` in which the measurement's noise is above sigma."""
        return self._over_mass(x, torch.zeros_like(self._problem.y), sigma)

    def _random_force(self, sigma: float) -> tuple[Tensor, Tensor]:
        """Draw with the mass as the covariance."""
        y = self._problem.sigma_y * self._rng.normal(self._problem.y.shape[1:])
        return sigma * self._rng.normal(self._problem.shape), y

    def _over_mass(self, x: Tensor, y: Tensor, sigma: float) -> Tensor:
        """Divide a force by the mass. That minimises |w - x|² / sigma² + |A w - y|² / sigma_y²."""
        if self._ridge:
            return x + self._ridge(y - self._operator.forward(x), (self._problem.sigma_y / sigma) ** 2)

        def force(x: Tensor, y: Tensor) -> Tensor:
            return x / sigma**2 + self._operator.adjoint(y) / self._problem.sigma_y**2

        return conjugate_gradients(lambda w: force(w, self._operator.forward(w)), force(x, y))
