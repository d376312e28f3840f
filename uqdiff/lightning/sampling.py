"""The evaluation module: each `predict_step` fills chunks that the run is missing."""

import math
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from lightning import LightningModule

from uqdiff.drawing import Metered, default_batch, draw
from uqdiff.errors import UqdiffError
from uqdiff.experiment import Experiment
from uqdiff.lightning.trainer import hush, make_trainer
from uqdiff.priors.base import Model
from uqdiff.progress import progress
from uqdiff.solvers.base import Solver
from uqdiff.store.chunks import Chunk
from uqdiff.store.run import Store


@dataclass
class Job:
    """Chunks of one solver that are drawn together, `batch` rows at a time."""

    label: str
    chunks: list[Chunk]
    batch: int
    calls: int  # per draw, as far as it is known beforehand

    @property
    def rows(self) -> list[tuple[int, int]]:
        return [row for chunk in self.chunks for row in chunk.rows]

    @property
    def work(self) -> int:
        return max(self.calls, 1) * sum(map(len, self.chunks))

    def batches(self, mix_cases: bool) -> Iterator[list[tuple[int, int]]]:
        for _, group in groupby(self.rows, key=lambda row: mix_cases or row[0]):
            rows = list(group)
            yield from (rows[start : start + self.batch] for start in range(0, len(rows), self.batch))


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

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            hush()

    def predict_dataloader(self) -> range:
        return range(self.global_rank, len(self.jobs), self.trainer.world_size)

    def on_predict_start(self) -> None:
        total = sum(self.jobs[i].work for i in self.predict_dataloader())
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
        self.bar = progress(
            total=total, bar_format=layout, smoothing=0, disable=not self.trainer.is_global_zero
        )

    def on_predict_end(self) -> None:
        self.bar.close()

    def predict_step(self, index: int) -> None:
        job, identity = self.jobs[index], self.store.identity
        self.bar.set_description_str(job.label, refresh=False)
        end = self.bar.n + job.work
        denoiser = Metered(
            self.model, identity["precision"], lambda n: self.bar.update(min(n, end - self.bar.n))
        )
        parts = defaultdict(list)
        for rows in job.batches(mix_cases=self.experiment.shared):
            setup = self.experiment.setup(self.store.record(rows[0][0]))
            y = torch.from_numpy(self.store.measurements([case for case, _ in rows]))
            drawn = draw(self.solvers[job.label], denoiser, setup, y, identity["seed"], rows, self.device)
            for name, values in drawn.items():
                parts[name].append(values)
        bounds = np.cumsum([len(chunk) for chunk in job.chunks])[:-1]
        pieces = {name: np.split(np.concatenate(values), bounds) for name, values in parts.items()}
        samples = pieces.pop("samples")
        for i, chunk in enumerate(job.chunks):
            self.folders[job.label].write(
                chunk, samples[i], {name: piece[i] for name, piece in pieces.items()}
            )
        self.bar.update(end - self.bar.n)


def fill(
    store: Store,
    model: Model,
    solvers: Mapping[str, Solver],
    experiment: Experiment,
    batch: int | None,
    devices: int,
) -> None:
    """Draw whatever `solvers` are missing in `store`."""
    problem = experiment.setup(store.record(0)).problem(torch.from_numpy(store.measurements([0])))
    jobs: list[Job] = []
    for label, solver in solvers.items():
        size, calls = batch or default_batch(solver, model.shape), solver.calls(problem)
        missing = store.chunks(label).missing(store.draws)
        limit, room = min(size, math.ceil(sum(map(len, missing)) / devices)), 0
        for chunk in missing:
            if len(chunk) > room:
                jobs.append(Job(label, [], size, calls))
                room = limit
            jobs[-1].chunks.append(chunk)
            room -= len(chunk)
    if not jobs:
        return
    module, devices = Sampling(model, solvers, experiment, store, jobs), min(devices, len(jobs))
    if devices > 1:
        _require_importable(module)
    # Gradient solvers switch autograd back on, which inference mode would forbid.
    with make_trainer(devices, inference_mode=False) as trainer:
        trainer.predict(module, return_predictions=False)


def _require_importable(module: Sampling) -> None:
    """Workers are sent the module, with a user's code in it by name."""
    try:
        pickle.dumps(module)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UqdiffError(
            f"With --devices, define your own code at the top level of a module ({error})."
        ) from None
