"""Kinetic, slowed down by as much as it measures its denoiser's score to be no gradient.

A long Langevin chain settles in the right place only if its force is the gradient of a log density. Then the
denoiser's Jacobian J is symmetric. A trained network's is not, and a chain that trusts it drifts off.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.priors.base import Denoiser
from uqdiff.rng import Rng
from uqdiff.solvers.base import Steps
from uqdiff.solvers.kinetic import Kinetic
from uqdiff.support.settings import Fraction, NonNegative, Positive, settings

_PROBES = 4  # directions, whose 6 pairs each show the asymmetry
PROBE_CALLS = _PROBES + 1
_PROBE_STEP = 0.01  # of the noise level; float32 rounding spoils a smaller one, and curvature a larger one


@settings
class AdaptiveKinetic(Kinetic):
    """Kinetic, with a `sigma_trusted` that follows the measured asymmetry of the denoiser's Jacobian.

    Each draw measures it with five network evaluations. An exact denoiser has none, so its chain keeps its
    full speed. Every trained network that was tried has enough for the whole slowing.

    Args:
        steps: The network evaluations of one draw, with the five that measure.
        sigma_trusted: The level below which the chain slows down, if the asymmetry is `full_asymmetry` or
            more. With less, the level falls as the asymmetry's square.
        full_asymmetry: A value of |J - Jᵀ| / |J + Jᵀ|, in the Frobenius norm and at `sigma_max`.
    """

    title = "Adaptive Kinetic"
    revision = 1

    steps: Annotated[Steps, Field(ge=PROBE_CALLS + 3)] = 400
    sigma_trusted: NonNegative | None = 0.5
    overshoot: Fraction | None = 0.65
    full_asymmetry: Positive = 0.05

    def sample(self, denoiser: Denoiser, problem: Problem, rng: Rng) -> Tensor:
        measured = asymmetry(denoiser, self.sigma_max * rng.normal(problem.shape), self.sigma_max, rng)
        problem.diagnostics["asymmetry"] = measured
        trusted = self.trusted * (measured / self.full_asymmetry).clamp(max=1) ** 2
        return self.run_chain(denoiser, problem, rng, self.steps - PROBE_CALLS, trusted)


def asymmetry(denoiser: Denoiser, x: Tensor, sigma: float, rng: Rng) -> Tensor:
    """Estimate |J - Jᵀ| / |J + Jᵀ| [B] at `x` by finite differences, with no backward pass.

    For independent Gaussian u and v, the mean square of uᵀ M v is the squared Frobenius norm of M.
    """
    step, denoised = _PROBE_STEP * sigma, denoiser(x, sigma)
    directions = [rng.normal(x.shape[1:]) for _ in range(_PROBES)]
    responses = torch.stack([(denoiser(x + step * u, sigma) - denoised) / step for u in directions], 1)
    products = torch.stack(directions, 1).flatten(2) @ responses.flatten(2).mT  # [i, j] is u_iᵀ J u_j
    skew = (products - products.mT).square().sum((1, 2)) / (_PROBES * (_PROBES - 1))
    both = 4 * responses.square().flatten(1).sum(1) / _PROBES  # |J - Jᵀ|² + |J + Jᵀ|² = 4 |J|²
    return (skew / torch.maximum(both - skew, both / 2).clamp(min=1e-30)).sqrt()
