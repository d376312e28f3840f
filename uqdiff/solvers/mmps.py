"""Moment-matching posterior sampling, after Rozet et al., "Learning Diffusion Priors from Observations by
Expectation Maximization", NeurIPS 2024."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Steps
from uqdiff.solvers.conditioning import Conditioning
from uqdiff.solvers.matrix_free import RidgeSolver
from uqdiff.solvers.particles import Particles, Swarm
from uqdiff.solvers.schedules import edm_levels, extrapolations
from uqdiff.solvers.steps import ancestral_step
from uqdiff.support.settings import Positive, settings


@settings
class MMPS(RidgeSolver):
    """Second-order ancestral steps (Lu et al., DPM-Solver++, 2022) towards Dy = E[x0 | x, y].

    Dy takes p(x0 | x) for a Gaussian with the true mean and covariance. That is exact for a Gaussian prior
    and biases the weights of several modes. More than one particle corrects this by twisted SMC (Wu et al.,
    "Practical and Asymptotically Exact Conditional Sampling in Diffusion Models", NeurIPS 2023).

    Args:
        steps: The number of noise levels.
        cg_steps: The iterations of the linear solver at each level. Each takes a backward pass.
        sigma_max: The first noise level, in the prior's units.
        sigma_min: The last noise level, in the prior's units.
        extrapolate: Whether the steps are of second order.
        precondition: Whether to precondition: in the singular basis where the operator has one, or with
            `matrix_free` by `inner_steps` of conjugate gradients.
        typical_variance: The prior's variance along an observed direction, which the preconditioner assumes.
        particles: The particles behind each draw.
    """

    title = "MMPS"
    family = Family.POSTERIOR
    needs_linear = True

    steps: Annotated[Steps, Field(ge=2)] = 100
    cg_steps: Steps = 3
    sigma_max: Positive = 100.0
    sigma_min: Positive = 0.01
    extrapolate: bool = True
    precondition: bool = False
    typical_variance: Positive = 0.125
    particles: Particles = 1

    def __post_init__(self) -> None:
        if self.sigma_min >= self.sigma_max:
            raise ValueError("sigma_min must lie below sigma_max")

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        typical = self.typical_variance if self.precondition else None
        inner_steps = self.inner_steps if self.matrix_free else None
        conditioning = Conditioning(problem, self.particles, self.cg_steps, typical, inner_steps)
        if self.particles > 1:
            return self._twisted(denoiser, conditioning, Swarm(problem, self.particles, rng))
        x = self.sigma_max * rng.normal(problem.shape)
        dy_before = torch.zeros_like(x)
        for sigma, sigma_next, lead in self._steps():
            _, dy, _ = conditioning(denoiser, x, sigma)
            if sigma_next:
                mean, variance = ancestral_step(x, dy + lead * (dy - dy_before), sigma, sigma_next)
                x, dy_before = mean + math.sqrt(variance) * rng.normal(problem.shape), dy
        return dy

    def _steps(self) -> list[tuple[float, float, float]]:
        """List each level with the next one, and with how far the step extrapolates Dy."""
        steps = extrapolations(edm_levels(self.steps, self.sigma_max, self.sigma_min))
        return [(sigma, sigma_next, lead if self.extrapolate else 0) for sigma, sigma_next, lead in steps]

    def _twisted(self, denoiser: Denoiser, conditioning: Conditioning, swarm: Swarm) -> Tensor:
        """Take the same steps as proposals, and weigh each against the unguided step of D."""
        x = self.sigma_max * swarm.normal()
        log_weights = twist_before = x.new_zeros(len(x))
        d_before = dy_before = torch.zeros_like(x)
        for sigma, sigma_next, lead in self._steps():
            d, dy, twist = conditioning(denoiser, x, sigma)
            twist = twist if sigma_next else conditioning.log_likelihood(d)
            rows, log_weights = swarm.thin(log_weights + twist - twist_before, always=not sigma_next)
            x, d, dy, twist, d_before, dy_before = (t[rows] for t in (x, d, dy, twist, d_before, dy_before))
            if not sigma_next:
                break
            guided, unguided = dy + lead * (dy - dy_before), d + lead * (d - d_before)
            mean, variance = ancestral_step(x, guided, sigma, sigma_next)
            z = swarm.normal()
            x = mean + math.sqrt(variance) * z
            shift = math.sqrt(variance) / sigma_next**2 * (guided - unguided)
            log_weights = log_weights + _log_kernel_ratio(z, shift)
            d_before, dy_before, twist_before = d, dy, twist
        return swarm.first(dy)

    def calls(self, problem: Problem | None) -> int:
        return self.steps * self.particles

    @property
    def width(self) -> int:
        return self.particles

    @property
    def backward_passes(self) -> int:
        return self.cg_steps

    def why_unsupported(self, problem: Problem) -> str | None:
        if reason := super().why_unsupported(problem):
            return reason
        return None if problem.sigma_y > 0 else "it needs a positive noise level; set task.noise"


def _log_kernel_ratio(z: Tensor, shift: Tensor) -> Tensor:
    """Return log N(z + shift; 0, I) - log N(z; 0, I) [B]: a step's density unguided over guided.

    `z` is the noise of the guided step, and `shift` is how far the guidance moved its mean, in deviations.
    """
    return -(shift * (z + shift / 2)).flatten(1).sum(1)
