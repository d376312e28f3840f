"""Judge your own solver against the exact posterior.

From a shell: python evaluate.py --task toy_null --solver docs/examples/own_solver.py:Projection
"""

from dataclasses import dataclass
from typing import Any

import torch

import uqdiff


@dataclass(frozen=True)
class Projection:
    """Denoise, step towards the measurement, and add fresh noise."""

    steps: int = 20

    def sample(self, denoiser: Any, problem: Any, rng: Any) -> torch.Tensor:
        a, x = problem.operator, problem.y.new_zeros(len(problem.y), *problem.shape)
        for sigma in torch.logspace(1, -1, self.steps).tolist():
            x = denoiser(x + sigma * rng.normal(problem.shape), sigma)
            x = x + a.adjoint(problem.y - a.forward(x)) / a.norm**2
        result: torch.Tensor = x
        return result


if __name__ == "__main__":
    run = uqdiff.evaluate(task="toy_null", solver=Projection(steps=40))
    print(run.summary["solvers"]["projection"]["verdict"])
