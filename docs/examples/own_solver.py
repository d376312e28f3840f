"""Judge your own solver against the exact posterior.

From a shell: python evaluate.py --task toy_null --solver docs/examples/own_solver.py:Projection
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import uqdiff
from uqdiff.operators import LinearOperator
from uqdiff.rng import Rng
from uqdiff.solvers import Problem


@dataclass(frozen=True)
class Projection:
    """Denoise, step towards the measurement, and add fresh noise."""

    steps: int = 20

    def sample(self, denoiser: Callable[[Tensor, float], Tensor], problem: Problem, rng: Rng) -> Tensor:
        a, x = problem.operator, problem.y.new_zeros(len(problem.y), *problem.shape)
        assert isinstance(a, LinearOperator)
        for sigma in torch.logspace(1, -1, self.steps).tolist():
            x = denoiser(x + sigma * rng.normal(problem.shape), sigma)
            x = x + a.adjoint(problem.y - a.forward(x)) / a.norm**2
        return x


if __name__ == "__main__":
    run = uqdiff.evaluate(task="toy_null", solver=Projection(steps=40))
    print(run.summary["solvers"]["projection"]["verdict"])
