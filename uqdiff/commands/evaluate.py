"""Draw what a run is missing, then score and report it."""

import logging
import math
import platform
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from uqdiff import __version__
from uqdiff.commands.error_bars import ErrorBars
from uqdiff.commands.evaluate_options import EvaluatePlan
from uqdiff.commands.finish import finish
from uqdiff.commands.inputs import Inputs, Selection
from uqdiff.commands.placement import Placement
from uqdiff.commands.stored import recorded_command
from uqdiff.lightning.cluster import joined
from uqdiff.lightning.evaluation import PosteriorSampling
from uqdiff.lightning.filling import fill
from uqdiff.lightning.trainer import check_devices
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.stein import score_ksd
from uqdiff.metrics.table import Scores
from uqdiff.observation import Case
from uqdiff.priors.function import FunctionModel
from uqdiff.runs.create import open_for_writing, require_usable
from uqdiff.runs.identity import Identity
from uqdiff.runs.manifest import is_run
from uqdiff.runs.record import Record
from uqdiff.runs.run import Run
from uqdiff.runs.store import Store
from uqdiff.sampling import Sampler
from uqdiff.support.devices import choose_device, device_name
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import claimed
from uqdiff.support.progress import progress

log = logging.getLogger(__name__)


def run_evaluation(plan: EvaluatePlan, original: Store | None = None, shown: bool = True) -> Run:
    """If this repeats the run `original`, its identity must be that run's.

    Unless the run is to be `shown`, it is only scored: nothing is printed, plotted or logged.
    """
    options = plan.options
    needed = {*plan.selected, "exact", *(label for label, choice in plan.choices.items() if choice.overrides)}
    known = {
        label: choice.make() for label, choice in plan.choices.items() if label in needed or not plan.stored
    }
    with joined(options.device) as team, ExitStack() as stack:
        check_devices(options.devices, choose_device(options.device))
        with team.leader_first():
            inputs = Inputs(plan)
            asked = inputs.applicable(known)
            # The exact sampler always runs where it can: its row is the noise floor of every other.
            solvers = asked | ({} if known["exact"].objection(inputs.problem) else {"exact": known["exact"]})
            out, selection = options.out or Path(), inputs.selection
            if team.leads:
                placement = Placement(inputs, known, list(solvers))
                if not options.out:
                    out, selection = placement.default_folder()
                identity = placement.identity(selection)
                if original:
                    _require_same(identity, original)
                require_usable(out, identity)  # before the lock file lands in a user's folder
                request = _request(out, inputs, selection, identity, list(asked))
                stack.enter_context(claimed(out))
                _open(out, inputs, selection, identity, request)
        store = Store(team.leaders(out))
        module = PosteriorSampling(inputs.prior, solvers)
        module.sampler = inputs.sampler  # it holds the options, and the factorisations made so far
        fill(store, inputs.scanner, module, team, inputs.device, options.devices)
        if team.leads:
            more = partial(_score_ksd, inputs.sampler, inputs.device) if options.ksd else None
            finish(store, inputs.scanner, list(asked) if shown else None, options.wandb, more)
    return Run(store.path)


def _require_same(identity: Identity, original: Store) -> None:
    if conflicts := identity.conflicts(original):
        raise UqdiffError(
            f"{original.path} cannot be repeated: its inputs have changed ({'; '.join(conflicts[:3])})."
        )
    if doubts := identity.doubts(original):
        log.warning("The code or state of %s is not known to be the original run's.", " and ".join(doubts))


def _request(
    out: Path, inputs: Inputs, selection: Selection, identity: Identity, asked: list[str]
) -> dict[str, Any]:
    """Return the entries of the manifest that this command sets."""
    plan, prior, options = inputs.plan, inputs.prior, inputs.plan.options
    given = {"prior": prior.origin.address, "data": inputs.root}
    given |= {"measurement": options.measurement, "operator": options.operator}
    solvers = {label: plan.choices[label].record() for label in identity.solvers}
    shape = prior.shape if isinstance(prior.model, FunctionModel) else plan.prior.shape
    choices: dict[str, Any] = {
        "preset": options.preset,
        "shape": shape,
        "distinct_positions": inputs.distinct_positions,
    }
    choices |= {"range": plan.prior.range, "window": plan.prior.window}
    request: dict[str, Any] = {
        "cases": inputs.count,
        "draws": options.draws,
        "case_counts": selection.counts,
        "case_list": selection.described[0],
        "asked": asked,
        "command": recorded_command(out, given, solvers, **choices),
    }
    error_bars = ErrorBars(options.calibration, options.roi, plan.regions)
    return request | error_bars.entries(out, identity, request, selection.slices[0]().geometry)


def _open(
    out: Path, inputs: Inputs, selection: Selection, identity: Identity, request: dict[str, Any]
) -> None:
    prior, asked = inputs.prior, request["asked"]
    versions = {name: version(name) for name in ("torch", "numpy", "diffusers", "lightning")}
    about = {
        "domain": prior.domain.name,
        "synthetic": selection.synthetic,
        "data": selection.source,
        "prior": {"source": prior.origin.source, "model": prior.model.kind, "synthetic": prior.synthetic},
        "versions": {"uqdiff": __version__, "python": platform.python_version()} | versions,
    }
    _require_room(out, _missing(out, identity, request) * 4 * math.prod(prior.shape))

    def records(first: int) -> Iterator[Record]:
        return _records(inputs, inputs.cases(selection, first), len(selection.slices) - first)

    store = open_for_writing(out, identity, about, request, records)
    _complete_references(store, inputs)
    wanted, missing = len(identity.solvers) * store.cases * store.draws, _missing(out, identity, request)
    log.info("Run: %s (%d of %d draws stored)", out, wanted - missing, wanted)
    if missing:
        store.note_device(device_name(inputs.device))
    others = [label for label in store.labels if label not in asked]
    if short := [label for label in others if store.chunks(label).complete(2) < 2]:
        log.warning(
            "Some cases have no draws of %s, which the summary leaves out until it is run.", ", ".join(short)
        )


def _records(inputs: Inputs, cases: Iterable[Case], total: int) -> Iterator[Record]:
    for target in map(inputs.target, progress(cases, "Measuring", total=total, unit="case")):
        yield Record(target.case, target.baseline, target.exact, target.profile)


def _complete_references(store: Store, inputs: Inputs) -> None:
    """Give the cases of an earlier release what the verdict needs of their reference."""
    if indices := store.case_file.without_profile():
        cases = (store.case_file.case(index, inputs.scanner) for index in indices)
        with store.case_file.extended(_records(inputs, cases, len(indices))):
            log.info("Completed the stored reference of %d cases.", len(indices))


def _score_ksd(sampler: Sampler, device: torch.device, ensemble: Ensemble) -> Scores:
    case, prior = ensemble.target.case, sampler.prior
    assert case.observation
    prior.model.to(device)
    value = score_ksd(
        map(prior.domain.to_prior, ensemble.draws()),
        lambda x, sigma: prior.model(x.to(device), sigma).cpu(),
        sampler.problem([case.observation], torch.float64),
        case.index,
    )
    prior.model.cpu()
    return {} if value is None else {"score_ksd": value}


def _missing(out: Path, identity: Identity, request: dict[str, Any]) -> int:
    """Count the draws that are still to be made."""
    if not is_run(out):
        return int(len(identity.solvers) * request["cases"] * request["draws"])
    store = Store(out)
    folders = [store.chunks(label, request["cases"]) for label in identity.solvers]
    return sum(len(chunk) for folder in folders for chunk in folder.missing(request["draws"]))


def _require_room(out: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(out).free):
        raise UqdiffError(
            f"The draws need {needed / 1e9:.1f} GB, and {out} has {free / 1e9:.1f} GB free. "
            "Lower --draws or --cases, or put --out elsewhere."
        )
