"""Song et al., "Pseudoinverse-Guided Diffusion Models for Inverse Problems", ICLR 2023."""

import math

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Steps
from uqdiff.solvers.matrix_free import RidgeSolver
from uqdiff.solvers.schedules import transitions, vp_levels
from uqdiff.support.settings import Fraction, Positive, settings


@settings
class PiGDM(RidgeSolver):
    """DDIM steps, each guided by the measurement through the denoiser's Jacobian.

    It takes p(x0 | x) for a Gaussian with the variance r² = sigma² / (1 + sigma²) in every direction, which
    is right for a prior of white noise with variance 1.

    Args:
        steps: The number of noise levels. Each takes a forward and a backward pass.
        eta: DDIM's share of fresh noise: 0 is deterministic, and 1 is the DDPM step.
        weight: A factor on the guidance, as in its authors' code.
    """

    title = "ΠGDM"
    family = Family.HEURISTIC
    needs_linear = True

    steps: Steps = 100
    eta: Fraction = 1.0
    weight: Positive = 1.0

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        operator, levels = problem.operator, vp_levels(self.steps)
        assert isinstance(operator, LinearOperator)
        x = levels[0] * rng.normal(problem.shape)
        for sigma, sigma_next in transitions(levels):
            with torch.enable_grad():
                graph = denoiser(x.requires_grad_(), sigma)
            denoised, r_squared = graph.detach(), sigma**2 / (1 + sigma**2)
            # A^T (A A^T + sigma_y² / r² I)^-1 (y - A D), which without noise is the pseudo-inverse's step.
            residual = problem.y - operator.forward(denoised)
            towards = self.ridge(problem, residual, problem.sigma_y**2 / r_squared)
            (guidance,) = torch.autograd.grad(graph, x, towards)
            fresh = self.eta * sigma_next * math.sqrt(1 - (sigma_next / sigma) ** 2)
            x = torch.lerp(denoised, x.detach(), math.sqrt(sigma_next**2 - fresh**2) / sigma)
            x = x + fresh * rng.normal(problem.shape) + self.weight * guidance
        return x

    def calls(self, problem: Problem | None) -> int:
        return self.steps

    @property
    def backward_passes(self) -> int:
        return 1
