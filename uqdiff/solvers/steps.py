"""Reverse-diffusion steps that the solvers share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from uqdiff.domains import Shape
from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.schedules import extrapolations, transitions


def ancestral_step(x: Tensor, denoised: Tensor, sigma: float, sigma_next: float) -> tuple[Tensor, float]:
    """Return the mean and the variance of the DDPM step."""
    r = sigma_next / sigma
    return torch.lerp(denoised, x, r**2), sigma_next**2 * (1 - r**2)


def eta_step(
    x: Tensor, denoised: Tensor, sigma: float, sigma_next: float, eta: float
) -> tuple[Tensor, float]:
    """Return the mean and the variance of DDRM's step. Even at eta = 1 it is not the ancestral step."""
    return torch.lerp(denoised, x, math.sqrt(1 - eta**2) * sigma_next / sigma), (eta * sigma_next) ** 2


def probability_flow(denoiser: Denoiser, x: Tensor, levels: Sequence[float]) -> Tensor:
    """Take Euler steps of the probability-flow ODE, from `levels[0]` to 0."""
    for sigma, sigma_next in transitions(levels):
        x = torch.lerp(denoiser(x, sigma), x, sigma_next / sigma)
    return x


def reverse_sde(denoiser: Denoiser, x: Tensor, levels: Sequence[float], rng: Rng) -> Tensor:
    """Take Euler steps of the reverse SDE from `levels[0]`. The last returns the denoiser's estimate."""
    for sigma, sigma_next in transitions(levels):
        denoised, d = denoiser(x, sigma), sigma - sigma_next
        if sigma_next == 0:
            return denoised
        x = x + 2 * d / sigma * (denoised - x) + math.sqrt(2 * sigma * d) * rng.normal(x.shape[1:])
    return x


def sample_prior(denoiser: Denoiser, shape: Shape, levels: Sequence[float], rng: Rng) -> Tensor:
    """Draw from the prior by second-order ancestral steps, which keep the variance that plain ones lose."""
    x = levels[0] * rng.normal(shape)
    before = torch.zeros_like(x)
    for sigma, sigma_next, lead in extrapolations(levels):
        denoised = denoiser(x, sigma)
        mean, variance = ancestral_step(x, denoised + lead * (denoised - before), sigma, sigma_next)
        x, before = mean + math.sqrt(variance) * rng.normal(shape), denoised
    return x


def steer(
    problem: Problem, mean: Tensor, null_sd: float | Tensor, z: Tensor, gain: Tensor, sd: Tensor
) -> Tensor:
    """Return mean + null_sd * z in the null space, and along each singular direction j

        mean_j + gain_j * (ybar_j - mean_j) + sd_j * z_j.

    mean_j and z_j are the coordinates along j. `gain` and `sd` are [k], in float64. No basis of the null
    space is needed, and the result does not depend on which singular vectors the factorisation chose.
    """
    spectral = problem.operator.spectral
    mean_j, z_j = spectral.vt_each(mean, z)
    change = gain.to(z) * (problem.ybar - mean_j) + (sd - null_sd).to(z) * z_j
    return mean + null_sd * z + spectral.v(change)
