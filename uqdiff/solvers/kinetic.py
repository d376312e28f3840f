"""Annealed underdamped Langevin dynamics, after Zilberstein, Sabharwal and Segarra, "Solving Linear Inverse
Problems using Higher-Order Annealed Langevin Diffusion", 2023."""

import math
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver, Steps
from uqdiff.solvers.kinetic_chains import IterativeChain, SpectralChain
from uqdiff.solvers.schedules import edm_levels
from uqdiff.support.settings import Positive, settings

_HELD_SHARE = 0.05  # of the steps stay at the last level


@settings
class Kinetic(Solver):
    """A Langevin chain with momentum, on the prior at a falling noise level times the likelihood.

    It approximates no likelihood and takes forward passes only, so with an exact denoiser its error falls as
    `steps` grows. No setting depends on the operator's scale.

    Args:
        steps: The passes of one draw. This is the one setting to change for cost.
        step_size: The step, in units in which no direction has a curvature above 1. It is unstable from 2.
        friction: The rate at which the momentum is renewed, times sqrt(steps).
        sigma_max: The first noise level, in the prior's units. It must blur the prior's modes into one.
        sigma_min: The last noise level, in the prior's units.
    """

    title = "Kinetic"
    family = Family.POSTERIOR
    needs_linear = True

    steps: Annotated[Steps, Field(ge=3)] = 600
    step_size: Annotated[float, Field(gt=0, lt=2)] = 1.2
    friction: Positive = 2.5
    sigma_max: Positive = 1.5
    sigma_min: Positive = 0.005

    def __post_init__(self) -> None:
        if self.sigma_min >= self.sigma_max:
            raise ValueError("sigma_min must lie below sigma_max")

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        held = math.ceil(_HELD_SHARE * self.steps)
        levels = edm_levels(self.steps - held, self.sigma_max, self.sigma_min)
        kept = math.exp(-self.friction * self.step_size / math.sqrt(self.steps))
        kind = IterativeChain if problem.operator.why_not_spectral else SpectralChain
        chain = kind(problem, rng, self.sigma_max, self.step_size, kept)
        for sigma, sigma_next in pairwise([*levels, *[levels[-1]] * held]):
            chain.step(denoiser(chain.z, sigma), sigma, sigma_next)
        return chain.without_noise(denoiser(chain.z, levels[-1]), levels[-1])

    def calls(self, problem: Problem | None) -> int:
        return self.steps

    def objection(self, problem: Problem) -> str | None:
        if reason := super().objection(problem):
            return reason
        if problem.operator.why_not_spectral and problem.sigma_y == 0:
            return "without the operator's singular values it needs a positive noise level; set task.noise"
        return None
