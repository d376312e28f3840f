"""Draw what a run is missing, then score and report it."""

import logging
import math
import shutil
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from uqdiff import __version__, rng
from uqdiff.commands.evaluate_options import EvaluatePlan
from uqdiff.commands.inputs import Inputs
from uqdiff.errors import UqdiffError
from uqdiff.files import claimed, digest
from uqdiff.lightning.sampling import fill
from uqdiff.lightning.trainer import check_devices
from uqdiff.modalities import Arrays
from uqdiff.progress import progress
from uqdiff.report.publish import publish
from uqdiff.report.summary import summarise
from uqdiff.settings import plain
from uqdiff.solvers import solver_class
from uqdiff.solvers.base import Solver
from uqdiff.store.create import open_for_writing
from uqdiff.store.run import MANIFEST, Run, Store

log = logging.getLogger(__name__)


def run_evaluation(plan: EvaluatePlan) -> Run:
    options, task = plan.options, plan.task
    check_devices(options.devices)
    known = {label: choice.make() for label, choice in plan.choices.items()}
    inputs = Inputs(plan)
    prior, experiment, (case_list, data_hash) = inputs.prior, inputs.experiment, inputs.described
    asked = inputs.applicable(known)
    # The exact sampler always runs where it can: its row is the noise floor of every other.
    solvers = asked | ({} if known["exact"].objection(inputs.problem) else {"exact": known["exact"]})

    identity = {
        "task": {"name": task.name, "modality": task.modality, **plain(experiment.measurement)},
        "own_operator": inputs.operator is not None,
        "seed": options.seed,
        "cases": len(case_list),
        "shape": list(experiment.shape),
        "precision": options.precision,
        "data": prior.data,
        "prior_hash": prior.hash,
        "data_hash": data_hash,
        "rng_revision": rng.REVISION,
    }
    about = {
        "synthetic": inputs.cases.synthetic,
        "data": inputs.cases.source,
        "prior": {"source": prior.source, "model": prior.kind, "synthetic": prior.synthetic},
        "versions": {"uqdiff": __version__}
        | {name: version(name) for name in ("torch", "numpy", "diffusers")},
        "case_list": case_list,
    }
    entries = {label: {"solver": plan.choices[label].name} | s.describe() for label, s in solvers.items()}
    out = options.out or Path("runs", f"{task.name}-{digest(identity, _changed(plan, known))[:8]}")

    def records() -> Iterator[Arrays]:
        for record in progress(inputs.records(), "Measuring", total=len(case_list), unit="case"):
            yield record | experiment.references(record)

    with claimed(out):
        _check_room(out, identity, list(solvers), options.draws)
        store = open_for_writing(out, identity, about, entries, list(asked), options.draws, records)
        fill(store, prior.model, solvers, experiment, options.batch, options.devices)
        publish(store, summarise(store, experiment), asked, options.wandb)
    return Run(out)


def _changed(plan: EvaluatePlan, known: dict[str, Solver]) -> dict[str, Any]:
    """What the user has set differently from the tuned presets. Other solvers join the same run."""
    changed = {
        label: known[label].describe()
        for label, choice in plan.choices.items()
        if not choice.built_in or known[label] != solver_class(choice.name)(**choice.preset)
    }
    return changed | {"": plan.options.preset}


def _check_room(out: Path, identity: dict[str, Any], labels: list[str], draws: int) -> None:
    """Say what is left to draw, and refuse if the disk cannot take it."""
    wanted = missing = len(labels) * identity["cases"] * draws
    if (out / MANIFEST).exists() and (store := Store(out)).identity == identity:
        missing = sum(len(chunk) for label in labels for chunk in store.chunks(label).missing(draws))
    needed, free = 4 * missing * math.prod(identity["shape"]), shutil.disk_usage(out).free
    if needed > free:
        raise UqdiffError(
            f"The draws need {needed / 1e9:.1f} GB, and {out} has {free / 1e9:.1f} GB free. "
            "Lower --draws or --cases, or put --out elsewhere."
        )
    log.info("Run: %s (%d of %d draws stored)", out, wanted - missing, wanted)
