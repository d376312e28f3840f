"""The evaluation module: each `predict_step` fills chunks that the run is missing."""

import pickle
from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import torch
from lightning import LightningModule

from uqdiff.drawing import Drawer, Metered, joined
from uqdiff.errors import UqdiffError
from uqdiff.experiment import Experiment
from uqdiff.lightning.cluster import Team
from uqdiff.lightning.trainer import make_trainer
from uqdiff.priors.base import Model
from uqdiff.progress import progress
from uqdiff.solvers.base import Solver
from uqdiff.store.chunks import Chunk
from uqdiff.store.run import Store

Missing = list[tuple[str, Chunk]]  # with its solver's label


def share_of(missing: Missing, rank: int, world: int, by_case: bool) -> Missing:
    """The chunks that one process draws. It depends on nothing that differs between processes.

    Where each case has its own operator, a process takes whole cases if there are enough, so that no two
    factorise the same one.
    """
    if not by_case:
        return missing[rank::world]
    missing = sorted(missing, key=lambda item: item[1].cases.start)
    cases = list(dict.fromkeys(chunk.cases for _, chunk in missing))
    if len(cases) < world:
        return missing[rank::world]
    own = set(cases[rank::world])
    return [item for item in missing if item[1].cases in own]


class Sampling(LightningModule):
    def __init__(
        self,
        model: Model,
        solvers: Mapping[str, Solver],
        experiment: Experiment,
        store: Store,
        batch: int | None,
        team: Team,
    ) -> None:
        super().__init__()
        self.model, self.solvers, self.experiment = model, solvers, experiment
        self.store, self.batch, self.team = store, batch, team
        self.folders = {label: store.chunks(label) for label in solvers}
        self.missing = [(label, c) for label, f in self.folders.items() for c in f.missing(store.draws)]

    def on_predict_start(self) -> None:
        store, trainer = self.store, self.trainer
        self.own = share_of(self.missing, self.global_rank, trainer.world_size, not self.experiment.shared)
        case = self.own[0][1].cases.start if self.own else None
        problem = None
        if case is not None:
            problem = self.experiment.setup(store.record(case)).problem(self._measurements([case]))
        self.calls = {label: max(solver.calls(problem), 1) for label, solver in self.solvers.items()}
        self.bar = progress(
            total=sum(self.calls[label] * len(chunk) for label, chunk in self.own),
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
            smoothing=0,
            disable=not trainer.is_global_zero,
        )
        denoiser = Metered(self.model, store.identity["precision"], self._advance)
        self.drawers = {
            label: Drawer(solver, denoiser, self.device, self.batch, trainer.num_devices)
            for label, solver in self.solvers.items()
        }
        self.jobs = list(self._jobs())

    def predict_dataloader(self) -> Iterator[int]:
        """Indices of jobs. It has no length, since a process may have nothing to do."""
        index = 0
        while index == 0 or index < len(self.jobs):
            yield index
            index += 1

    def predict_step(self, index: int) -> None:
        if index >= len(self.jobs):
            return
        label, chunks = self.jobs[index]
        self.bar.set_description_str(label, refresh=False)
        self._job_end = self.bar.n + self.calls[label] * sum(map(len, chunks))
        parts, seed = [], self.store.identity["seed"]
        every_row = (row for chunk in chunks for row in chunk.rows)
        for _, group in groupby(every_row, key=lambda row: self.experiment.shared or row[0]):
            rows = list(group)
            setup = self.experiment.setup(self.store.record(rows[0][0]))
            parts.append(self.drawers[label](setup, self._measurements([c for c, _ in rows]), seed, rows))
        bounds = np.cumsum([len(chunk) for chunk in chunks])[:-1]
        pieces = {name: np.split(values, bounds) for name, values in joined(parts).items()}
        samples = pieces.pop("samples")
        for i, chunk in enumerate(chunks):
            self.folders[label].write(chunk, samples[i], {name: piece[i] for name, piece in pieces.items()})
        self._advance(self._job_end)

    def on_predict_end(self) -> None:
        self.bar.close()
        self.team.wait()

    def _jobs(self) -> Iterator[tuple[str, list[Chunk]]]:
        """Chunks of one solver that fit in a batch together. A larger chunk is a job of its own."""
        for label, group in groupby(self.own, key=lambda item: item[0]):
            chunks: list[Chunk] = []
            for _, chunk in group:
                if chunks and sum(map(len, chunks)) + len(chunk) > self.drawers[label].batch:
                    yield label, chunks
                    chunks = []
                chunks.append(chunk)
            yield label, chunks

    def _measurements(self, cases: list[int]) -> torch.Tensor:
        return torch.from_numpy(self.store.measurements(cases))

    def _advance(self, calls: int) -> None:
        self.bar.update(min(calls, self._job_end - self.bar.n))


def fill(module: Sampling, devices: int) -> None:
    """Draw whatever the module's solvers are missing in its store."""
    module.team.wait()  # every process has listed the missing chunks before any writes one
    if not module.missing:
        return
    if module.team.size == 1 and devices > 1:
        _require_importable(module)
    # Gradient solvers switch autograd back on, which inference mode would forbid.
    with make_trainer(min(devices, len(module.missing)), inference_mode=False) as trainer:
        trainer.predict(module, return_predictions=False)


def _require_importable(module: Sampling) -> None:
    """Workers are sent the module, with a user's code in it by name."""
    try:
        pickle.dumps(module)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UqdiffError(
            f"With --devices, define your own code at the top level of a module ({error})."
        ) from None
