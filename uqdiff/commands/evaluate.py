"""Draw what a run is missing, then score and report it."""

import logging
import math
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uqdiff import __version__, rng
from uqdiff.commands.evaluate_options import EvaluatePlan
from uqdiff.commands.inputs import choose_cases, find_prior
from uqdiff.datamodules.catalogue import open_dataset
from uqdiff.errors import UqdiffError
from uqdiff.experiment import Experiment
from uqdiff.files import claimed, digest
from uqdiff.lightning.sampling import fill
from uqdiff.lightning.trainer import check_devices
from uqdiff.report.publish import publish
from uqdiff.report.summary import summarise
from uqdiff.report.table import format_table
from uqdiff.settings import build, plain
from uqdiff.solvers import solver_class
from uqdiff.solvers.base import Problem, Solver
from uqdiff.store.create import open_for_writing
from uqdiff.store.run import Run, Store
from uqdiff.tasks import DATA_SETTINGS

log = logging.getLogger(__name__)


def run_evaluation(plan: EvaluatePlan) -> Run:
    options, task = plan.options, plan.task
    check_devices(options.devices)
    known = {
        label: build(solver_class(choice.name), choice.preset | choice.overrides, f"solvers.{label}.")
        for label, choice in plan.choices.items()
    }
    prior = find_prior(task.modality, options.prior)
    shape = prior.model.shape
    data = open_dataset(task.dataset, options.data, shape[-1], DATA_SETTINGS[task.modality](**prior.data))
    cases = choose_cases(data, task, prior, plan.cases)
    experiment = Experiment(task.modality, task.measurement, shape)
    truths = np.stack([case.truth for case in cases])
    y = experiment.measure(torch.from_numpy(truths), options.seed)
    solvers = _applicable(plan, known, experiment.problem(y[:1]))

    case_list = [{"patient": case.patient, "name": case.name, "boxes": case.boxes} for case in cases]
    identity = {
        "task": {"name": task.name, "modality": task.modality, **plain(task.measurement)},
        "seed": options.seed,
        "cases": plan.cases,
        "shape": list(shape),
        "data": prior.data,
        "prior_hash": prior.hash,
        "data_hash": digest(truths.tobytes(), case_list),
        "rng_revision": rng.REVISION,
    }
    about = {
        "synthetic": data.synthetic,
        "data": data.source,
        "prior": {"source": prior.source, "model": prior.kind, "synthetic": prior.synthetic},
        "versions": {"uqdiff": __version__}
        | {name: version(name) for name in ("torch", "numpy", "diffusers")},
        "case_list": case_list,
    }
    entries = {label: _entry(plan.choices[label].name, solver) for label, solver in solvers.items()}
    out = options.out or Path("runs", f"{task.name}-{digest(identity, _changed(plan, known))[:8]}")

    def arrays() -> dict[str, Any]:
        return {"truth": truths, "measurement": y.numpy(), "baseline": experiment.baseline(y).numpy()}

    with claimed(out):
        store = open_for_writing(out, identity, about, entries, options.draws, arrays)
        _announce(store, solvers)
        if not experiment.operator.why_not_spectral:
            _ = experiment.operator.spectral  # now, so that no solver's time includes it
        fill(store, prior.model, solvers, experiment, options.batch, options.devices)
        summary = summarise(store, experiment)
        log.info("\n%s\n", format_table(summary))
        publish(store, summary, solvers, options.wandb)
    log.info("Results are in %s: summary.json, figures/ and maps/.", out)
    return Run(out)


def _applicable(plan: EvaluatePlan, known: dict[str, Solver], problem: Problem) -> dict[str, Solver]:
    solvers = {}
    for label in plan.selected:
        objection = known[label].objection(problem)
        if objection is None:
            solvers[label] = known[label]
        elif label in plan.optional and not plan.choices[label].overrides:
            log.info("Skipping %s: %s.", label, objection)
        else:
            raise UqdiffError(f"{label} cannot run here: {objection}.")
    return solvers


def _entry(name: str, solver: Solver) -> dict[str, Any]:
    about = {"solver": name, "family": str(solver.family), "revision": solver.revision}
    return about | {"hyperparameters": plain(solver)}


def _changed(plan: EvaluatePlan, known: dict[str, Solver]) -> dict[str, Any]:
    """The solvers that the user has set differently from the presets. Other solvers join the same run."""
    return {
        label: (choice.name, plain(known[label]))
        for label, choice in plan.choices.items()
        if choice.overrides and known[label] != solver_class(choice.name)(**choice.preset)
    }


def _announce(store: Store, solvers: dict[str, Solver]) -> None:
    """Say what is left to draw, and refuse if the disk cannot take it."""
    wanted = len(solvers) * store.cases * store.draws
    missing = sum(len(chunk) for label in solvers for chunk in store.chunks(label).missing(store.draws))
    needed, free = 4 * missing * math.prod(store.identity["shape"]), shutil.disk_usage(store.path).free
    if needed > free:
        raise UqdiffError(
            f"The draws need {needed / 1e9:.1f} GB, and {store.path} has {free / 1e9:.1f} GB free. "
            "Lower --draws or --cases, or put --out elsewhere."
        )
    log.info("Run: %s (%d of %d draws stored)", store.path, wanted - missing, wanted)
