"""The steps of `Kinetic`, in the BAOAB order: a kick by the force, half a drift, friction, half a drift.

At the level sigma, a chain's target is p_sigma(z) times the likelihood. Its mass is the largest curvature
that this can have, 1 / sigma² plus the likelihood's, so one step size suits every direction.
"""

import math

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.operators.conjugate_gradients import conjugate_gradients
from uqdiff.rng import Rng

_LEAST_SHARE = 0.02  # of a direction's noise variance is left, however large sigma is
_LEAST_NOISE = 1e-5  # in the prior's units; it stands in for a measurement without noise


class SpectralChain:
    """Works along the singular directions. `kept` is the share of the momentum that outlasts a step."""

    def __init__(self, problem: Problem, rng: Rng, sigma: float, step_size: float, kept: float) -> None:
        self._problem, self._rng, self._step_size, self._kept = problem, rng, step_size, kept
        self._spectral, self._noise = problem.operator.spectral, problem.n.clamp(min=_LEAST_NOISE) ** 2
        z, variance = sigma * rng.normal(problem.shape), self._variance(sigma)
        perturbed = problem.ybar + variance.sqrt().to(z) * problem.singular_normal(rng)
        gain = (sigma**2 / (sigma**2 + variance)).to(z)
        self.z = z + self._spectral.v(gain * (perturbed - self._spectral.vt(z)))
        self._momentum = rng.normal(problem.shape)

    def _variance(self, sigma: float) -> Tensor:
        """z carries noise of its own. Taking that off the measurement's keeps the modes' weights right."""
        return torch.maximum(self._noise - sigma**2, _LEAST_SHARE * self._noise)

    def step(self, denoised: Tensor, sigma: float, sigma_next: float) -> None:
        spectral, pull = self._spectral, denoised - self.z  # sigma² times the prior's score
        variance = self._variance(sigma) if sigma_next < sigma else self._noise
        # Each singular direction moves on the scale `reach`, and the null space on the scale sigma.
        reach, measured = (1 / sigma**2 + 1 / variance).rsqrt(), sigma**2 / (sigma**2 + variance)
        z_j, pull_j = spectral.vt_each(self.z, pull)
        force_j = (reach / variance).to(pull) * (self._problem.ybar - z_j)
        force_j += (reach / sigma**2 - 1 / sigma).to(pull) * pull_j
        kicked = self._momentum + self._step_size * (pull / sigma + spectral.v(force_j))
        fresh = self._rng.normal(self._problem.shape)
        self._momentum = self._kept * kicked + math.sqrt(1 - self._kept**2) * fresh
        drift = self._step_size / 2 * (kicked + self._momentum)
        # The probability flow carries the unmeasured part on to the next level, so the chain does not lag.
        flow = 1 - sigma_next / sigma
        change_j = (reach - sigma).to(pull) * spectral.vt(drift) - (flow * measured).to(pull) * pull_j
        self.z = self.z + sigma * drift + flow * pull + spectral.v(change_j)

    def without_noise(self, denoised: Tensor, sigma: float) -> Tensor:
        """Go half-way to the denoised image where z is not measured, which takes sigma² off its variance."""
        pull, measured = denoised - self.z, sigma**2 / (sigma**2 + self._noise)
        return self.z + (pull - self._spectral.v(measured.to(pull) * self._spectral.vt(pull))) / 2


class IterativeChain:
    """For an operator with no spectral form. It divides by the mass twice a step, by conjugate gradients.

    It keeps the measurement's whole noise and has no probability flow, so it needs more steps.
    """

    def __init__(self, problem: Problem, rng: Rng, sigma: float, step_size: float, kept: float) -> None:
        assert isinstance(problem.operator, LinearOperator)
        self._problem, self._operator, self._rng = problem, problem.operator, rng
        self._step_size, self._kept = step_size, kept
        self.z = self._over_mass(self._measured(problem.y) + self._random_force(sigma), sigma)
        self._velocity = self._over_mass(self._random_force(sigma), sigma)

    def step(self, denoised: Tensor, sigma: float, sigma_next: float) -> None:
        misfit = self._problem.y - self._operator.forward(self.z)
        force = (denoised - self.z) / sigma**2 + self._measured(misfit)
        kick, fresh = self._over_mass(torch.cat([force, self._random_force(sigma)]), sigma).chunk(2)
        kicked = self._velocity + self._step_size * kick
        velocity = self._kept * kicked + math.sqrt(1 - self._kept**2) * fresh
        self.z = self.z + self._step_size / 2 * (kicked + velocity)
        self._velocity = sigma_next / sigma * velocity

    def without_noise(self, denoised: Tensor, sigma: float) -> Tensor:
        return self.z + self._over_mass((denoised - self.z) / sigma**2, sigma) / 2

    def _measured(self, y: Tensor) -> Tensor:
        return self._operator.adjoint(y) / self._problem.sigma_y**2

    def _random_force(self, sigma: float) -> Tensor:
        """Draw with the mass as the covariance."""
        noise = self._problem.sigma_y * self._rng.normal(self._problem.y.shape[1:])
        return self._rng.normal(self._problem.shape) / sigma + self._measured(noise)

    def _over_mass(self, force: Tensor, sigma: float) -> Tensor:
        return conjugate_gradients(lambda w: w / sigma**2 + self._measured(self._operator.forward(w)), force)
