"""Mardani et al., "A Variational Perspective on Solving Inverse Problems with Diffusion Models",
ICLR 2024."""

from typing import Literal

import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Family, Steps
from uqdiff.solvers.matrix_free import RidgeSolver
from uqdiff.solvers.schedules import vp_levels
from uqdiff.support.settings import NonNegative, Positive, settings

_EXPONENTS = {"linear": 1.0, "sqrt": 0.5, "constant": 0.0}


@settings
class REDDiff(RidgeSolver):
    """Adam on the data term plus a score-matching regulariser. Its spread is the optimiser's jitter.

    Args:
        steps: The number of Adam steps, each at a lower noise level.
        lr: Adam's learning rate, in the prior's units.
        lam: The weight of the regulariser (the publication's lambda).
        weight: The weight of the data term.
        weighting: The factor on `lam` at each level: sigma, its square root, or 1.
        start: The first estimate. It is zero wherever the operator has no pseudo-inverse.
        relative: Whether `weight` is in units of 1 / |A|².
    """

    title = "RED-diff"
    family = Family.MAP

    steps: Steps = 1000
    lr: Positive = 0.1
    lam: NonNegative = 0.25
    weight: NonNegative = 1.0
    weighting: Literal["linear", "sqrt", "constant"] = "linear"
    start: Literal["pseudo_inverse", "zero"] = "pseudo_inverse"
    relative: bool = False

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        weight = self.weight / (problem.operator_norm**2 if self.relative else 1)
        mu = self._start(problem)
        adam = torch.optim.Adam([mu], lr=self.lr, betas=(0.9, 0.99), eps=1e-8)
        for sigma in vp_levels(self.steps):
            noise_error = (mu - denoiser(mu + sigma * rng.normal(problem.shape), sigma)) / sigma
            strength = self.lam * sigma ** _EXPONENTS[self.weighting]
            mu.grad = weight * problem.misfit_gradient(mu) + strength * noise_error
            adam.step()
        return mu.detach()

    def _start(self, problem: Problem) -> Tensor:
        if self.start != "zero" and self.has_svd(problem):
            return problem.operator.spectral.v(problem.ybar)
        if self.start != "zero" and self.matrix_free and isinstance(problem.operator, LinearOperator):
            return self.ridge(problem, problem.y, 0)
        return problem.y.new_zeros(len(problem.y), *problem.shape)

    def calls(self, problem: Problem | None) -> int:
        return self.steps
