"""DeepInverse's moment-matching and ΠGDM samplers, as solvers that `tune` and `benchmark` take.

Both work in the prior's units, on its variance-exploding diffusion with its ancestral steps.
"""

from dataclasses import dataclass
from typing import Any

import deepinv
import torch
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng


class _Denoiser(torch.nn.Module):
    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self._denoise = denoiser

    def forward(self, x: Tensor, sigma: Tensor, **_: Any) -> Tensor:
        return self._denoise(x, float(sigma.flatten()[0]))


@dataclass
class _Peer:
    steps: int = 30
    sigma_max: float = 20.0
    sigma_min: float = 0.002
    eta: float = 1.0
    weight: float = 1.0

    def _run(
        self, denoiser: Denoiser, problem: Problem, rng: Rng, fidelity: Any, physics: Any, y: Tensor
    ) -> Tensor:
        stepper = deepinv.sampling.AncestralSolver(torch.linspace(1, 0, self.steps), eta=self.eta)
        stepper.randn_like = lambda x: rng.normal(problem.shape)
        sde = deepinv.sampling.VarianceExplodingDiffusion(
            sigma_min=self.sigma_min, sigma_max=self.sigma_max, dtype=torch.float32
        )
        sampler = deepinv.sampling.PosteriorDiffusion(
            fidelity, _Denoiser(denoiser), sde, stepper, dtype=torch.float32, minus_one_one=False
        )
        x: Tensor = sampler(y, physics, x_init=self.sigma_max * rng.normal(problem.shape))
        return x


@dataclass
class MomentMatching(_Peer):
    cg_steps: int = 3

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        operator, noise = problem.operator, deepinv.physics.GaussianNoise(problem.sigma_y)
        assert isinstance(operator, LinearOperator)
        physics = deepinv.physics.LinearPhysics(operator.forward, operator.adjoint, noise_model=noise)
        fidelity = deepinv.sampling.MomentMatchingDataFidelity(weight=self.weight, cg_max_iter=self.cg_steps)
        return self._run(denoiser, problem, rng, fidelity, physics, problem.y)


@dataclass
class PiGDM(_Peer):
    """It gets the singular value decomposition, with which its linear solve is exact."""

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        spectral, noise = problem.operator.spectral, deepinv.physics.GaussianNoise(problem.sigma_y)
        physics = deepinv.physics.DecomposablePhysics(
            V_adjoint=spectral.vt, V=spectral.v, mask=problem.s.float()[None], noise_model=noise
        )
        fidelity = deepinv.sampling.PiGDMDataFidelity(weight=self.weight)
        return self._run(denoiser, problem, rng, fidelity, physics, spectral.ut(problem.y))
