"""Dou and Song, "Diffusion Posterior Sampling for Linear Inverse Problem Solving: A Filtering
Perspective", ICLR 2024."""

import math

from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver, Steps
from uqdiff.solvers.particles import Particles, Swarm
from uqdiff.solvers.schedules import edm_levels, transitions
from uqdiff.solvers.steps import eta_step
from uqdiff.support.settings import Fraction, settings

NOISELESS_SIGMA_Y = 1e-4  # stands in for a noise level of exactly 0


@settings
class FPS(Solver):
    """A particle filter against a noised copy of the measurement, ybar + e, that each system draws itself.

    The filter takes every level's copy for a new measurement, so more particles give less variance.
    Resampling is systematic and comes before the move; the publication's is multinomial and comes after.

    Args:
        steps: The number of noise levels.
        eta: The share of fresh noise in each step, from 0 to 1. The publication's c is its square.
        particles: The particles behind each draw. 1 is plain FPS.
    """

    title = "FPS-SMC"
    family = Family.POSTERIOR
    needs_spectral = True

    steps: Steps = 100
    eta: Fraction = 0.9
    particles: Particles = 20

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        levels, swarm = edm_levels(self.steps), Swarm(problem, self.particles, rng)
        precision = (problem.s / (problem.sigma_y or NOISELESS_SIGMA_Y)) ** 2
        e = levels[0] * problem.singular_normal(rng)
        x, _ = swarm.start(levels[0], problem.ybar + e, precision)
        for sigma, sigma_next in transitions(levels):
            kept = math.sqrt(1 - self.eta**2) * sigma_next / sigma
            e = kept * e + self.eta * sigma_next * problem.singular_normal(rng)
            mean, variance = eta_step(x, denoiser(x, sigma), sigma, sigma_next, self.eta)
            x, _ = swarm.advance(mean, variance, problem.ybar + e, precision)
        return swarm.first(x)

    def calls(self, problem: Problem | None) -> int:
        return self.particles * self.steps

    @property
    def width(self) -> int:
        return self.particles
