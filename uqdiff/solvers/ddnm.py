"""Wang, Yu and Zhang, "Zero-Shot Image Restoration Using Denoising Diffusion Null-Space Model", ICLR 2023."""

import math
from typing import Annotated

from pydantic import Field
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver, Steps
from uqdiff.solvers.ddrm import ddrm_step
from uqdiff.solvers.schedules import edm_levels, transitions
from uqdiff.support.settings import Fraction, settings


@settings
class DDNM(Solver):
    """DDNM+, the form for noisy measurements, with time travel.

    Its step, which damps the correction direction by direction, is DDRM's with eta_b = 1.

    Args:
        steps: The number of noise levels.
        eta: The share of fresh noise in each step, from 0 to 1.
        travel: How many levels to go back before each step (the publication's L).
    """

    title = "DDNM+"
    family = Family.HEURISTIC
    needs_spectral = True

    steps: Steps = 100
    eta: Fraction = 0.95
    travel: Annotated[int, Field(ge=0, le=1000)] = 1

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        levels = edm_levels(self.steps)
        steps = list(transitions(levels))
        x = levels[0] * rng.normal(problem.shape)
        for i, level in enumerate(levels):
            back = min(self.travel, i)
            if back:
                x = x + math.sqrt(levels[i - back] ** 2 - level**2) * rng.normal(problem.shape)
            for sigma, sigma_next in steps[i - back : i + 1]:
                x = ddrm_step(problem, x, denoiser(x, sigma), sigma, sigma_next, self.eta, 1.0, rng)
        return x

    def calls(self, problem: Problem | None) -> int:
        return sum(min(self.travel, i) + 1 for i in range(self.steps))
