"""Gather what an evaluation runs on: the prior, the physics, the cases and the solvers that apply."""

import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uqdiff.arrays import numbers, read_arrays
from uqdiff.commands.evaluate_options import EvaluatePlan
from uqdiff.commands.priors import find_prior
from uqdiff.datamodules.base import LazyCase
from uqdiff.datamodules.catalogue import open_dataset, open_pictures
from uqdiff.datamodules.recordings import read_recordings
from uqdiff.datamodules.scans import Case
from uqdiff.drawing import Metered
from uqdiff.errors import UqdiffError
from uqdiff.experiment import Experiment
from uqdiff.files import digest
from uqdiff.modalities import MODALITIES, Custom
from uqdiff.operators.base import Operator
from uqdiff.operators.function import from_function
from uqdiff.operators.matrix import Matrix
from uqdiff.plugins import behaviour, is_reference, resolve
from uqdiff.priors.base import Shape
from uqdiff.priors.mixture import Mixture
from uqdiff.priors.toy import ToyPrior
from uqdiff.progress import progress
from uqdiff.rng import Purpose, Rng
from uqdiff.solvers.base import Problem, Solver
from uqdiff.solvers.schedules import edm_levels
from uqdiff.solvers.steps import sample_prior
from uqdiff.tasks import DATA_SETTINGS

log = logging.getLogger(__name__)

_PRIOR_LEVELS = edm_levels(200, 100, 0.01)
_PRIOR_BATCH_PIXELS = 16 * 64 * 64


@dataclass(frozen=True)
class Cases:
    items: list[LazyCase]
    source: str
    synthetic: bool


class Inputs:
    def __init__(self, plan: EvaluatePlan) -> None:
        self.plan, options, task = plan, plan.options, plan.task
        self.prior = find_prior(task.modality, options.prior, plan.prior.shape)
        model = self.prior.model
        if options.precision != "fp32" and isinstance(model, Mixture):
            raise UqdiffError(
                f"--precision {options.precision} is for networks, and this prior is a mixture."
            )
        self.operator = None if options.operator is None else _own_operator(options.operator, model.shape)
        modality = MODALITIES.get(self.prior.modality)
        modality = Custom(self.operator, modality) if self.operator else MODALITIES[task.modality]
        measurement, self.from_prior = task.measurement, task.measurement.truth == "prior"
        if options.measurement:
            kind = "custom" if self.operator else task.modality
            found, measurement = read_recordings(
                options.measurement, kind, measurement, model.shape, self.operator
            )
            if (options.cases or 0) > len(found):
                raise UqdiffError(
                    f"--cases is {options.cases}, but {options.measurement} holds {len(found)}."
                )
            self.cases = Cases(found[: options.cases], str(options.measurement), synthetic=False)
        else:
            self.cases = self._cases(options.cases or task.cases, needs_scans=not modality.shares_operator)
        # The toy's true prior is known, so its MLP is judged against the analytic posterior too.
        mixture = model if isinstance(model, Mixture) else ToyPrior() if self.prior.kind == "mlp" else None
        self.experiment = Experiment(modality, measurement, model.shape, mixture)

    @cached_property
    def described(self) -> tuple[list[dict[str, Any]], str]:
        """Who each case is, and a hash of all that goes into them."""
        listed, hashes = [], []
        for index, load in enumerate(progress(self.cases.items, "Preparing cases", unit="case")):
            case = self._anonymous(index, load()) if self.from_prior else load()
            listed.append({"patient": case.patient, "name": case.name, "boxes": case.boxes})
            arrays = [case.truth, *(case.arrays[name] for name in sorted(case.arrays))]
            hashes.append(digest(*(array.tobytes() for array in arrays if array is not None)))
        own = behaviour(self.operator.forward, self.operator.shape) if self.operator else None
        return listed, digest(hashes, [case["boxes"] for case in listed], own)

    def records(self) -> Iterator[dict[str, NDArray[Any]]]:
        truths = self._prior_samples()
        for index, load in enumerate(self.cases.items):
            case = load()
            truth = next(truths) if self.from_prior else case.truth
            yield self.experiment.measure(truth, case.arrays, index, self.plan.options.seed)

    @cached_property
    def problem(self) -> Problem:
        """Like the first case's, for asking solvers whether they can run."""
        case = self.cases.items[0]()
        truth = np.zeros(self.experiment.shape, np.float32) if self.from_prior else case.truth
        record = self.experiment.measure(truth, case.arrays, 0, self.plan.options.seed)
        return self.experiment.setup(record).problem(torch.from_numpy(record["measurement"])[None])

    def applicable(self, known: dict[str, Solver]) -> dict[str, Solver]:
        """The selected solvers, less those that only `all` asked for and that cannot run here."""
        solvers = {}
        for label in self.plan.selected:
            objection = known[label].objection(self.problem)
            if objection is None:
                solvers[label] = known[label]
            elif label in self.plan.optional and not self.plan.choices[label].overrides:
                log.info("Skipping %s: %s.", label, objection)
            else:
                raise UqdiffError(f"{label} cannot run here: {objection}.")
        return solvers

    def _cases(self, count: int, needs_scans: bool) -> Cases:
        options, task, prior = self.plan.options, self.plan.task, self.prior
        if self.from_prior and not needs_scans and task.measurement.noise is not None:
            if options.data:
                raise UqdiffError("With task.truth=prior the truths come from the prior. Leave out --data.")
            return Cases([partial(Case, "", "", None)] * count, "samples of the prior", synthetic=True)
        shape, settings = prior.model.shape, DATA_SETTINGS[prior.modality](**prior.data)
        if task.modality == "custom":
            data = open_pictures(options.data, shape)
        else:
            data = open_dataset(task.dataset, options.data, shape[-1], settings)
        items = data.cases(count, prior.patients, task.measurement.split, options.seed)
        if self.from_prior:
            return Cases(
                items, f"samples of the prior, with the coils and noise of {data.source}", synthetic=True
            )
        return Cases(items, data.source, data.synthetic)

    @staticmethod
    def _anonymous(index: int, case: Case) -> Case:
        return Case(f"prior sample {index}", "", None, arrays=case.arrays)

    @torch.no_grad()
    def _prior_samples(self) -> Iterator[NDArray[np.float32]]:
        model, options, count = self.prior.model, self.plan.options, len(self.cases.items)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        batch = max(_PRIOR_BATCH_PIXELS // math.prod(model.shape[1:]), 1)
        part = int(self.plan.task.measurement.split == "validation")
        for start in range(0, count, batch):
            keys = [(part, index) for index in range(start, min(start + batch, count))]
            rng = Rng(options.seed, keys, purpose=Purpose.PRIOR_SAMPLE, device=device)
            if isinstance(model.to(device), Mixture):
                x = Mixture.sample(model, rng)  # type: ignore[arg-type]
            else:
                x = sample_prior(Metered(model, options.precision), model.shape, _PRIOR_LEVELS, rng)
            model.cpu()
            yield from self.experiment.modality.to_data(x).cpu().numpy()


def _own_operator(given: Any, shape: Shape) -> Operator:
    given = resolve(given) if is_reference(given) else given
    if callable(given):
        return from_function(given, shape)
    if isinstance(given, str | os.PathLike):
        name, given = str(given), read_arrays(Path(given).expanduser(), "operator")["operator"]
    else:
        name, given = (
            "The operator",
            np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given),
        )
    matrix = numbers(given, name)
    if matrix.ndim != 2 or matrix.shape[1] != math.prod(shape) or not matrix.any():
        wanted = f"[measurements, {math.prod(shape)}] for images of shape {list(shape)}, and not all zero"
        raise UqdiffError(f"{name} has shape {list(matrix.shape)}. A matrix must be {wanted}.")
    return Matrix(torch.from_numpy(matrix), shape)
