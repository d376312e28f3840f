"""Cardoso et al., "Monte Carlo guided Denoising Diffusion models for Bayesian linear inverse problems",
ICLR 2024."""

import math

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver, Steps
from uqdiff.solvers.particles import Particles, Swarm
from uqdiff.solvers.schedules import edm_levels, transitions
from uqdiff.solvers.steps import ancestral_step
from uqdiff.support.settings import Positive, settings


@settings
class MCGDiff(Solver):
    """Monte Carlo guided diffusion, in its form for noisy measurements.

    ybar_j is distributed like coordinate j of the forward process at level n_j, so particles are steered to
    arrive there at that level, and released. A released direction keeps its last potential, so there is no
    final weight. Resampling is systematic; the publication's is multinomial.

    Args:
        steps: The number of noise levels.
        particles: The particles behind each draw.
        kappa: The variance that a direction's potential keeps when it is released.
    """

    title = "MCG-Diff"
    family = Family.POSTERIOR
    needs_spectral = True

    steps: Steps = 1000
    particles: Particles = 64
    kappa: Positive = 1e-4

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        levels, n, release, guided = self._grid(problem)
        steps, swarm = list(transitions(levels)), Swarm(problem, self.particles, rng)

        def precision(sigma: float, i: int) -> Tensor:
            """Return 1 / g_j(sigma) in the directions that are still active at level i, else 0."""
            return torch.where(release >= i, 1 / (sigma**2 - n**2 + self.kappa * (1 + n**2)), 0)

        x, gap = swarm.start(levels[0], problem.ybar, precision(levels[0], 0))
        for i, (sigma, sigma_next) in enumerate(steps[:guided], start=1):
            mean, variance = ancestral_step(x, denoiser(x, sigma), sigma, sigma_next)
            previous = gap.square() @ (-precision(sigma, i) / 2).to(gap)
            x, gap = swarm.advance(mean, variance, problem.ybar, precision(sigma_next, i), undo=previous)
        x = swarm.first(x)
        for sigma, sigma_next in steps[guided:]:
            mean, variance = ancestral_step(x, denoiser(x, sigma), sigma, sigma_next)
            x = mean + math.sqrt(variance) * rng.normal(problem.shape)
        return x

    def calls(self, problem: Problem | None) -> int:
        return self.steps + (self.particles - 1) * (self._grid(problem)[3] if problem else self.steps)

    @property
    def width(self) -> int:
        return self.particles

    def _grid(self, problem: Problem) -> tuple[list[float], Tensor, Tensor, int]:
        """Return the levels, each direction's n_j, the index of its level, and the number of guided steps.

        A direction goes to the level nearest to its n_j, and that level moves to their geometric mean.
        A direction noisier than the first level counts as unobserved, with index -1.
        """
        log_levels = torch.tensor(edm_levels(self.steps), dtype=torch.float64).log()
        log_n = (problem.sigma_y / problem.operator.spectral.s.cpu()).log().clamp(min=log_levels[-1])
        nearest = torch.searchsorted(-(log_levels[1:] + log_levels[:-1]) / 2, -log_n)
        seen = log_n <= log_levels[0]
        levels = log_levels.scatter_reduce(0, nearest[seen], log_n[seen], "mean", include_self=False).exp()
        release, device = torch.where(seen, nearest, -1), problem.y.device
        return levels.tolist(), levels[nearest].to(device), release.to(device), max([0, *release.tolist()])
