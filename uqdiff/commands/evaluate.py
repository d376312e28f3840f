"""Draw what a run is missing, then score and report it."""

import logging
import math
import platform
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from uqdiff import __version__, rng
from uqdiff.commands.evaluate_options import EvaluatePlan
from uqdiff.commands.inputs import Inputs
from uqdiff.errors import UqdiffError
from uqdiff.files import digest
from uqdiff.lightning.cluster import joined
from uqdiff.lightning.sampling import Sampling, fill
from uqdiff.lightning.trainer import check_devices
from uqdiff.modalities import Arrays
from uqdiff.progress import progress
from uqdiff.report.publish import publish
from uqdiff.settings import plain
from uqdiff.solvers import solver_class
from uqdiff.solvers.base import Solver
from uqdiff.store.create import open_for_writing
from uqdiff.store.run import MANIFEST, Run, Store

log = logging.getLogger(__name__)


def run_evaluation(plan: EvaluatePlan) -> Run:
    options = plan.options
    check_devices(options.devices)
    known = {label: choice.make() for label, choice in plan.choices.items()}
    with joined() as team, ExitStack() as stack:
        with team.leader_first():
            inputs = Inputs(plan)
            asked, identity = inputs.applicable(known), _identity(inputs)
            # The exact sampler always runs where it can: its row is the noise floor of every other.
            solvers = asked | ({} if known["exact"].objection(inputs.problem) else {"exact": known["exact"]})
            name = f"{plan.task.name}-{digest(identity, _changed(plan, known))[:8]}"
            out = options.out or Path("runs", name)
            stack.enter_context(team.claim(out))
            store = _open(out, inputs, identity, solvers, list(asked)) if team.leads else Store(out)
        model, experiment = inputs.prior.model, inputs.experiment
        fill(Sampling(model, solvers, experiment, store, options.batch, team), options.devices)
        if team.leads:
            publish(store, experiment, asked, options.wandb)
    return Run(out)


def _identity(inputs: Inputs) -> dict[str, Any]:
    """Everything but the solver that decides a draw."""
    options, task, (case_list, data_hash) = inputs.plan.options, inputs.plan.task, inputs.described
    return {
        "task": {"name": task.name, "modality": task.modality, **plain(inputs.experiment.measurement)},
        "own_operator": inputs.operator is not None,
        "seed": options.seed,
        "cases": len(case_list),
        "shape": list(inputs.experiment.shape),
        "precision": options.precision,
        "data": inputs.prior.data,
        "prior_hash": inputs.prior.hash,
        "data_hash": data_hash,
        "rng_revision": rng.REVISION,
    }


def _open(
    out: Path, inputs: Inputs, identity: dict[str, Any], solvers: dict[str, Solver], asked: list[str]
) -> Store:
    plan, prior, (case_list, _) = inputs.plan, inputs.prior, inputs.described
    versions = {name: version(name) for name in ("torch", "numpy", "diffusers", "lightning")}
    about = {
        "synthetic": inputs.cases.synthetic,
        "data": inputs.cases.source,
        "prior": {"source": prior.source, "model": prior.kind, "synthetic": prior.synthetic},
        "versions": {"uqdiff": __version__, "python": platform.python_version()} | versions,
        "case_list": case_list,
    }
    entries = {label: {"solver": plan.choices[label].name} | s.describe() for label, s in solvers.items()}

    def records() -> Iterator[Arrays]:
        for record in progress(inputs.records(), "Measuring", total=len(case_list), unit="case"):
            yield record | inputs.experiment.references(record)

    _check_room(out, identity, list(solvers), plan.options.draws)
    return open_for_writing(out, identity, about, entries, asked, plan.options.draws, records)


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
