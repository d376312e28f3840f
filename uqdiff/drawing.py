"""Run a solver on a batch of (case, draw) rows."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.experiment import Setup
from uqdiff.priors.base import Model, Shape
from uqdiff.rng import Rng
from uqdiff.solvers.base import Solver
from uqdiff.solvers.exact import Exact

# Priors work on values near 1. A draw beyond this has diverged, even if it has not overflowed yet.
DIVERGED = 1e3
_BATCH_PIXELS = {"cpu": 20 * 64 * 64, "cuda": 8 * 256 * 256}


def default_batch(solver: Solver, shape: Shape) -> int:
    pixels = _BATCH_PIXELS["cuda" if torch.cuda.is_available() else "cpu"]
    return max(pixels // math.prod(shape[1:]) // solver.width, 1)


class Metered:
    """The denoiser that a solver gets: it counts the images that pass through it, forward and backward."""

    def __init__(self, model: Model, precision: str, on_call: Callable[[int], object] = int) -> None:
        self._model, self._low, self._on_call = model, precision == "bf16", on_call
        self.calls = self.backward_passes = 0

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        self.calls += len(x)
        self._on_call(len(x))
        # Autocast lowers only the network's products. Its preconditioning stays in float32.
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._low):
            denoised: Tensor = self._model(x, float(sigma))
        if denoised.requires_grad:
            denoised.register_hook(self._count_backward)
        return denoised

    def _count_backward(self, gradient: Tensor) -> None:
        self.backward_passes += len(gradient)


def draw(
    solver: Solver,
    denoiser: Metered,
    setup: Setup,
    y: Tensor,
    seed: int,
    rows: Sequence[tuple[int, int]],
    device: torch.device | str,
) -> dict[str, NDArray[Any]]:
    """The `samples` in the data's units, NaN where one diverged, with each one's cost and diagnostics."""
    if not setup.operator.why_not_spectral:  # factorise first, so that no solver's time includes it
        _ = setup.operator.spectral
        if isinstance(solver, Exact) and setup.posterior:
            setup.posterior.prepare()
    started, calls, backward_passes = time.perf_counter(), denoiser.calls, denoiser.backward_passes
    problem = setup.problem(y, device)
    with torch.no_grad():
        x = solver.sample(denoiser, problem, Rng(seed, rows, device=device))
    sound = (x.abs() <= DIVERGED).flatten(1).all(1).view(-1, 1, 1, 1)
    samples = setup.modality.to_data(torch.where(sound, x, torch.nan)).cpu().numpy()
    totals = {
        "seconds": time.perf_counter() - started,
        "denoiser_calls": denoiser.calls - calls,
        "backward_passes": denoiser.backward_passes - backward_passes,
    }
    costs = {name: np.full(len(rows), total / len(rows)) for name, total in totals.items()}
    return (
        {name: values.cpu().numpy() for name, values in problem.diagnostics.items()}
        | costs
        | {"samples": samples}
    )
