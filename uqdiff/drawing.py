"""Run a solver on a batch of (case, draw) rows."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.errors import UqdiffError
from uqdiff.experiment import Setup
from uqdiff.memory import images_per_pass, is_out_of_memory
from uqdiff.priors.base import Model
from uqdiff.rng import Rng
from uqdiff.solvers.base import Solver
from uqdiff.solvers.exact import Exact

log = logging.getLogger(__name__)

# Priors work on values near 1. A draw beyond this has diverged, even if it has not overflowed yet.
DIVERGED = 1e3
Rows = Sequence[tuple[int, int]]
Drawn = dict[str, NDArray[Any]]


class Metered:
    """The denoiser that a solver gets: it counts the images that pass through it, forward and backward.

    `limit` is the most that go through the model at once. One draw's particles may be more.
    """

    def __init__(self, model: Model, precision: str, on_call: Callable[[int], object] = int) -> None:
        self.model, self._low, self._on_call = model, precision == "bf16", on_call
        self.calls = self.backward_passes = 0
        self.limit = 2**31

    def __call__(self, x: Tensor, sigma: float) -> Tensor:
        self.calls += len(x)
        self._on_call(len(x))
        # Autocast lowers only the network's products. Its preconditioning stays in float32.
        with torch.autocast(x.device.type, torch.bfloat16) if self._low else nullcontext():
            if len(x) <= self.limit:
                denoised: Tensor = self.model(x, float(sigma))
            else:
                denoised = torch.cat([self.model(part, float(sigma)) for part in x.split(self.limit)])
        if denoised.requires_grad:
            denoised.register_hook(self._count_backward)
        return denoised

    def _count_backward(self, gradient: Tensor) -> None:
        self.backward_passes += len(gradient)


class Drawer:
    """Draws any number of rows with one solver, as many at once as `batch` or the memory allows."""

    def __init__(
        self, solver: Solver, denoiser: Metered, device: torch.device, batch: int | None, processes: int = 1
    ) -> None:
        self._solver, self._denoiser, self._device = solver, denoiser, device
        backward = solver.backward_passes > 0
        self._images = (
            batch * solver.width if batch else images_per_pass(denoiser.model, backward, device, processes)
        )

    @property
    def batch(self) -> int:
        return max(self._images // self._solver.width, 1)

    def __call__(self, setup: Setup, y: Tensor, seed: int, rows: Rows) -> Drawn:
        """As `draw`. After running out of memory it goes on with half as many images."""
        parts, start = [], 0
        while start < len(rows):
            part = slice(start, start + self.batch)
            self._denoiser.limit = self._images
            try:
                parts.append(
                    draw(self._solver, self._denoiser, setup, y[part], seed, rows[part], self._device)
                )
            except Exception as error:
                if not is_out_of_memory(error.__cause__ or error):
                    raise
                self._halve(len(rows[part]))
            else:
                start = part.stop
        return joined(parts)

    def _halve(self, rows: int) -> None:
        self._images = min(self._images, rows * self._solver.width) // 2
        if not self._images:
            raise UqdiffError(
                "One draw does not fit in memory. Use fewer particles, --precision bf16 or a smaller prior."
            )
        log.warning("Out of memory. Going on with %d images at once; that changes no draw.", self._images)


def joined(parts: Iterable[Mapping[str, NDArray[Any]]]) -> Drawn:
    columns = defaultdict(list)
    for part in parts:
        for name, values in part.items():
            columns[name].append(values)
    return {name: np.concatenate(values) for name, values in columns.items()}


def draw(
    solver: Solver,
    denoiser: Metered,
    setup: Setup,
    y: Tensor,
    seed: int,
    rows: Rows,
    device: torch.device | str,
) -> Drawn:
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
