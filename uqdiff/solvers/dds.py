"""Chung, Lee and Ye, "Decomposed Diffusion Sampler for Accelerating Large-Scale Inverse Problems", ICLR
2024."""

import math

from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.operators.conjugate_gradients import conjugate_gradients
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Solver, Steps
from uqdiff.solvers.schedules import transitions, vp_levels
from uqdiff.support.settings import Fraction, Positive, settings


@settings
class DDS(Solver):
    """Denoise, take a few steps of conjugate gradients towards the measurement, and take a DDIM step.

    It needs neither an SVD nor the denoiser's gradient. It does not use the noise level, so without `gamma`
    it fits the measurement's noise too.

    Args:
        steps: The number of noise levels.
        cg_steps: The iterations of conjugate gradients at each level (the publication's M).
        eta: The amount of fresh noise, from 0 for DDIM to 1 for DDPM.
        gamma: The weight of |y - A x|² against |x - denoised|², for a noisy measurement. None is the
            publication's first algorithm, which minimises |y - A x|² alone.
        relative: Whether `gamma` is a multiple of 1 / |A|², so that it suits an operator of any scale.
    """

    title = "DDS"
    family = Family.HEURISTIC
    needs_linear = True
    uses_spectral = False

    steps: Steps = 100
    cg_steps: Steps = 5
    eta: Fraction = 0.8
    gamma: Positive | None = None
    relative: bool = False

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        levels = vp_levels(self.steps)
        x = levels[0] * rng.normal(problem.shape)
        for sigma, sigma_next in transitions(levels):
            denoised = denoiser(x, sigma)
            noise = (x - denoised) / sigma  # the network's own estimate, from before the correction
            fresh = self.eta**2 * sigma_next**2 * (1 - (sigma_next / sigma) ** 2)
            x = self._consistent(problem, denoised) + math.sqrt(sigma_next**2 - fresh) * noise
            x = x + math.sqrt(fresh) * rng.normal(problem.shape)
        return x

    def calls(self, problem: Problem | None) -> int:
        return self.steps

    def _consistent(self, problem: Problem, denoised: Tensor) -> Tensor:
        """Start at `denoised`, and work towards (AᵀA + I / gamma) x = Aᵀ y + denoised / gamma."""
        operator = problem.operator
        assert isinstance(operator, LinearOperator)
        damping = (problem.operator_norm**2 if self.relative else 1) / self.gamma if self.gamma else 0
        return denoised + conjugate_gradients(
            lambda w: operator.adjoint(operator.forward(w)) + damping * w,
            operator.adjoint(problem.y - operator.forward(denoised)),
            iterations=self.cg_steps,
        )
