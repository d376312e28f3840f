"""Sequential Monte Carlo. Each draw is a whole system of P particles, and yields one of them."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from uqdiff.observation import Problem
from uqdiff.rng import Rng

Particles = Annotated[int, Field(ge=1, le=4096)]


def systematic(weights: Tensor, xi: Tensor) -> Tensor:
    """Choose ancestors [B, P] for normalised `weights` [B, P], with the uniform numbers `xi` [B].

    Slot i takes the particle at (xi + i / P) mod 1, so slot 0 alone is a fair pick by weight.
    """
    count = weights.shape[1]
    positions = (xi[:, None] + torch.arange(count, device=xi.device) / count) % 1
    return torch.searchsorted(weights.cumsum(1), positions).clamp(max=count - 1)


class Swarm:
    """The particle systems of a batch. Tensors hold one particle per row, system after system."""

    def __init__(self, problem: Problem, size: int, rng: Rng) -> None:
        self.problem, self.size, self.rng = problem, size, rng
        self.systems = len(problem.y)
        self._first = size * torch.arange(self.systems, device=problem.y.device)[:, None]
        self._ess: list[Tensor] = []

    def normal(self) -> Tensor:
        return self.rng.normal([self.size, *self.problem.shape]).flatten(0, 1)

    def weigh(self, log_weights: Tensor) -> Tensor:
        """Normalise log weights [B, P], and note their effective sample size."""
        weights = log_weights.softmax(1)
        self._ess.append(1 / weights.square().sum(1))
        return weights

    def ancestors(self, weights: Tensor) -> Tensor:
        """Return the row that each row is resampled from."""
        return (self._first + systematic(weights, self.rng.uniform())).flatten()

    def thin(self, log_weights: Tensor, always: bool) -> tuple[Tensor, Tensor]:
        """Resample the systems whose sample size fell below half. Returns the rows and their log weights."""
        rows = self.ancestors(self.weigh(log_weights.view(self.systems, self.size)))
        due = ((self._ess[-1] < self.size / 2) | always).repeat_interleave(self.size)
        return torch.where(due, rows, torch.arange(len(rows), device=rows.device)), torch.where(
            due, 0, log_weights
        )

    def first(self, x: Tensor) -> Tensor:
        """Return particle 0 of each system, or NaN if its weights broke down, and record the diagnostics."""
        ess = torch.stack(self._ess) if self._ess else x.new_full((1, self.systems), self.size)
        self.problem.diagnostics.update(ess_mean=ess.mean(0), ess_min=ess.amin(0))
        return torch.where(ess.isnan().any(0).view(-1, 1, 1, 1), torch.nan, x[:: self.size])

    def start(self, sigma: float, target: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
        """Draw particles from N(0, sigma² I) times the potential. The rest is as in `advance`."""
        mean = target.new_zeros(self.systems * self.size, *self.problem.shape)
        return self._move(mean, target[:, None].expand(-1, self.size, -1), sigma**2, precision)

    def advance(
        self, mean: Tensor, variance: float, target: Tensor, precision: Tensor, undo: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        """Take one fully adapted step of the kernel N(mean, variance I) under a Gaussian potential.

        The potential is centred on `target` [B, k] in the singular basis, with `precision` [k] in float64.
        Particles are weighted by its expectation, less the log weights `undo` [B, P], resampled, and moved.
        Returns them, and `target` minus their singular coordinates, [B, P, k].
        """
        gap = target[:, None] - self.problem.operator.spectral.vt(mean).view(self.systems, self.size, -1)
        expected = gap.square() @ (-precision / (1 + variance * precision) / 2).to(gap)
        rows = self.ancestors(self.weigh(expected - undo))
        gap = gap.flatten(0, 1).index_select(0, rows).view_as(gap)
        return self._move(mean.index_select(0, rows), gap, variance, precision)

    def _move(self, mean: Tensor, gap: Tensor, variance: float, precision: Tensor) -> tuple[Tensor, Tensor]:
        spectral, z, free_sd = self.problem.operator.spectral, self.normal(), math.sqrt(variance)
        h = 1 / (1 + variance * precision)
        z_j = spectral.vt(z).view_as(gap)
        change = torch.addcmul((1 - h).to(z) * gap, (free_sd * (h.sqrt() - 1)).to(z), z_j)
        x = spectral.v(change.flatten(0, 1)).add_(mean).add_(z, alpha=free_sd)
        return x, (gap - change).sub_(z_j, alpha=free_sd)
