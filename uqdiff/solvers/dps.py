"""Chung et al., "Diffusion Posterior Sampling for General Noisy Inverse Problems", ICLR 2023."""

import math

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver, Steps
from uqdiff.solvers.schedules import transitions, vp_levels
from uqdiff.solvers.steps import ancestral_step
from uqdiff.support.settings import NonNegative, settings


@settings
class DPS(Solver):
    """Diffusion posterior sampling: DDPM steps, each pushed down the gradient of the residual's norm.

    The noise level appears nowhere, so `zeta` and `steps` set the spread.

    Args:
        steps: The number of noise levels. Each takes a forward and a backward pass.
        zeta: The size of the step towards the measurement.
        relative: Whether `zeta` is in units of sqrt(pixels) / |A|, which frees it from the operator's scale
            and the image size.
    """

    title = "DPS"
    family = Family.HEURISTIC
    uses_spectral = False

    steps: Steps = 1000
    zeta: NonNegative = 1.0
    relative: bool = False

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        zeta = self.zeta * (
            math.sqrt(math.prod(problem.shape)) / problem.operator_norm if self.relative else 1
        )
        levels = vp_levels(self.steps)
        x = levels[0] * rng.normal(problem.shape)
        for sigma, sigma_next in transitions(levels):
            with torch.enable_grad():
                denoised = denoiser(x.requires_grad_(), sigma)
                misfit = torch.linalg.vector_norm(problem.y - problem.operator.forward(denoised), dim=1)
                (gradient,) = torch.autograd.grad(misfit.sum(), x)
            mean, variance = ancestral_step(x.detach(), denoised.detach(), sigma, sigma_next)
            from_vp = math.sqrt((1 + sigma**2) * (1 + sigma_next**2))  # the published step is in VP units
            x = mean + math.sqrt(variance) * rng.normal(problem.shape) - zeta * from_vp * gradient
        return x

    def calls(self, problem: Problem | None) -> int:
        return self.steps

    @property
    def backward_passes(self) -> int:
        return 1
