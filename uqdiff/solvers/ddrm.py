"""Kawar et al., "Denoising Diffusion Restoration Models", NeurIPS 2022."""

import math

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver, Steps
from uqdiff.solvers.schedules import edm_levels, transitions
from uqdiff.solvers.steps import eta_step, steer
from uqdiff.support.settings import Fraction, settings


@settings
class DDRM(Solver):
    """Diffusion in the singular basis, where direction j is measured with noise n_j = sigma_y / s_j.

    Every step below n_j pulls towards the measurement again, so more steps give less variance.

    Args:
        steps: The number of noise levels.
        eta: The share of fresh noise in each step, from 0 to 1.
        eta_b: How fully a direction is set to its measurement while that is less noisy than the state, from 0
            to 1.
    """

    title = "DDRM"
    family = Family.HEURISTIC
    needs_spectral = True

    steps: Steps = 100
    eta: Fraction = 0.85
    eta_b: Fraction = 1.0

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        levels, n = edm_levels(self.steps), problem.n
        z, seen = rng.normal(problem.shape), n <= levels[0]
        sd = torch.where(seen, (levels[0] ** 2 - n**2).sqrt(), levels[0])
        x = steer(problem, torch.zeros_like(z), levels[0], z, seen.double(), sd)
        for sigma, sigma_next in transitions(levels):
            x = ddrm_step(problem, x, denoiser(x, sigma), sigma, sigma_next, self.eta, self.eta_b, rng)
        return x

    def calls(self, problem: Problem | None) -> int:
        return self.steps


def ddrm_step(
    problem: Problem,
    x: Tensor,
    denoised: Tensor,
    sigma: float,
    sigma_next: float,
    eta: float,
    eta_b: float,
    rng: Rng,
) -> Tensor:
    """Take the eta-step in the null space, and go to D_j + gain_j (ybar_j - D_j) + sd_j z_j elsewhere."""
    spectral, n, z = problem.operator.spectral, problem.n, rng.normal(problem.shape)
    mean, variance = eta_step(x, denoised, sigma, sigma_next, eta)
    free = mean + math.sqrt(variance) * z
    noisier = sigma_next < n  # the measurement is noisier than the state
    gain = torch.where(noisier, math.sqrt(1 - eta**2) * sigma_next / n, eta_b)
    sd = torch.where(noisier, eta * sigma_next, (sigma_next**2 - (eta_b * n) ** 2).clamp(min=0).sqrt())
    denoised_j, z_j, free_move = spectral.vt_each(denoised, z, free - denoised)
    return free + spectral.v(gain.to(z) * (problem.ybar - denoised_j) + sd.to(z) * z_j - free_move)
