"""The evaluation module: each `predict_step` fills chunks that the run is missing."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from lightning import LightningModule
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from uqdiff.experiment import Experiment
from uqdiff.lightning.trainer import hush, make_trainer
from uqdiff.priors.base import Model
from uqdiff.rng import Rng
from uqdiff.solvers.base import Solver
from uqdiff.store.chunks import Chunk
from uqdiff.store.run import Store

# Priors work on values near 1. A draw beyond this has diverged, even if it has not overflowed yet.
DIVERGED = 1e3
_BATCH_PIXELS = {"cpu": 20 * 64 * 64, "cuda": 8 * 256 * 256}


@dataclass
class Job:
    """Chunks of one solver that are drawn together, `batch` rows at a time."""

    label: str
    chunks: list[Chunk]
    batch: int
    calls: int  # per draw

    @property
    def rows(self) -> list[tuple[int, int]]:
        return [row for chunk in self.chunks for row in chunk.rows]


class Sampling(LightningModule):
    def __init__(
        self,
        model: Model,
        solvers: Mapping[str, Solver],
        experiment: Experiment,
        store: Store,
        jobs: Sequence[Job],
    ) -> None:
        super().__init__()
        self.model, self.solvers, self.experiment, self.store, self.jobs = (
            model,
            solvers,
            experiment,
            store,
            jobs,
        )
        self.folders = {label: store.chunks(label) for label in solvers}
        self.calls = 0

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            hush()

    def predict_dataloader(self) -> range:
        return range(self.global_rank, len(self.jobs), self.trainer.world_size)

    def on_predict_start(self) -> None:
        total = sum(self.jobs[i].calls * len(self.jobs[i].rows) for i in self.predict_dataloader())
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
        hidden = not self.trainer.is_global_zero
        self.bar = tqdm(total=total, bar_format=layout, smoothing=0, mininterval=0.5, disable=hidden)

    def on_predict_end(self) -> None:
        self.bar.close()

    def predict_step(self, index: int) -> None:
        job = self.jobs[index]
        self.bar.set_description_str(job.label, refresh=False)
        rows, parts = job.rows, defaultdict(list)
        for start in range(0, len(rows), job.batch):
            for name, values in self._draw(self.solvers[job.label], rows[start : start + job.batch]).items():
                parts[name].append(values)
        bounds = np.cumsum([len(chunk) for chunk in job.chunks])[:-1]
        pieces = {name: np.split(np.concatenate(values), bounds) for name, values in parts.items()}
        samples = pieces.pop("samples")
        for i, chunk in enumerate(job.chunks):
            self.folders[job.label].write(
                chunk, samples[i], {name: piece[i] for name, piece in pieces.items()}
            )

    def _draw(self, solver: Solver, rows: Sequence[tuple[int, int]]) -> dict[str, NDArray[np.floating]]:
        """The draws for (case, draw) `rows` in the data's units, with each one's cost and diagnostics."""
        started, self.calls = time.perf_counter(), 0
        cases = [case for case, _ in rows]
        y = torch.from_numpy(self.store.array("measurement", slice(min(cases), max(cases) + 1)))
        problem = self.experiment.problem(y[torch.tensor(cases) - min(cases)], self.device)
        x = solver.sample(self._denoise, problem, Rng(self.store.identity["seed"], rows, device=self.device))
        sound = (x.abs() <= DIVERGED).flatten(1).all(1).view(-1, 1, 1, 1)
        samples = self.experiment.modality.to_data(torch.where(sound, x, torch.nan)).cpu().numpy()
        return {
            "samples": samples,
            "seconds": np.full(len(rows), (time.perf_counter() - started) / len(rows)),
            "denoiser_calls": np.full(len(rows), self.calls / len(rows)),
        } | {name: values.cpu().numpy() for name, values in problem.diagnostics.items()}

    def _denoise(self, x: Tensor, sigma: float) -> Tensor:
        self.calls += len(x)
        self.bar.update(len(x))
        denoised: Tensor = self.model(x, sigma)
        return denoised


def fill(
    store: Store,
    model: Model,
    solvers: Mapping[str, Solver],
    experiment: Experiment,
    batch: int | None,
    devices: int,
) -> None:
    """Draw whatever `solvers` are missing in `store`."""
    problem = experiment.problem(torch.from_numpy(store.array("measurement", slice(1))))
    budget = _BATCH_PIXELS["cuda" if torch.cuda.is_available() else "cpu"] // math.prod(model.shape[1:])
    jobs: list[Job] = []
    for label, solver in solvers.items():
        size, calls = batch or max(budget // solver.width, 1), solver.calls(problem)
        missing = store.chunks(label).missing(store.draws)
        limit, room = min(size, math.ceil(sum(map(len, missing)) / devices)), 0
        for chunk in missing:
            if len(chunk) > room:
                jobs.append(Job(label, [], size, calls))
                room = limit
            jobs[-1].chunks.append(chunk)
            room -= len(chunk)
    if jobs:
        # Gradient solvers switch autograd back on, which inference mode would forbid.
        with make_trainer(min(devices, len(jobs)), inference_mode=False) as trainer:
            trainer.predict(Sampling(model, solvers, experiment, store, jobs), return_predictions=False)
