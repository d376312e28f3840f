"""Draw what a run is missing, then score and report it."""

import logging
import math
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any

from uqdiff.experiment.error_bars import with_error_bars
from uqdiff.experiment.finish import finish
from uqdiff.experiment.inputs import Inputs, Selection
from uqdiff.experiment.placement import Placement
from uqdiff.experiment.plan import EvaluatePlan
from uqdiff.experiment.resume import fill
from uqdiff.extra_scores import addresses
from uqdiff.lightning.cluster import joined
from uqdiff.lightning.evaluation import Sampling
from uqdiff.lightning.trainer import check_devices
from uqdiff.metrics.context import Context
from uqdiff.metrics.extra import Extra, load_extras
from uqdiff.observation import Case
from uqdiff.operators.base import LinearOperator
from uqdiff.operators.total_variation import total_variation, usual_weight
from uqdiff.options import EvaluateOptions
from uqdiff.priors.adapters import FunctionModel
from uqdiff.reporting.figures import Place, patterns
from uqdiff.runs.create import new_manifest, open_for_writing, require_usable, set_aside
from uqdiff.runs.identity import Identity
from uqdiff.runs.manifest import SUMMARY, Command, Manifest, address_of, is_run, read_manifest, stored_form
from uqdiff.runs.record import Record
from uqdiff.runs.run import Run
from uqdiff.runs.scans import unlike_training, what_was_done
from uqdiff.runs.store import Store
from uqdiff.solvers import SOLVERS
from uqdiff.support import VERSION
from uqdiff.support.checkpoint_settings import stated
from uqdiff.support.declaring import Kept, declared
from uqdiff.support.devices import choose_device, device_name
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import claimed, require_room
from uqdiff.support.progress import progress
from uqdiff.tasks.cases import CaseBuilder
from uqdiff.tasks.ct.acquisition import PhysicalCT, SparseViewCT

log = logging.getLogger(__name__)


def run_evaluation(plan: EvaluatePlan, original: Store | None = None, shown: bool = True) -> Run:
    """If this repeats the run `original`, its identity must be that run's.

    Unless the run is to be `shown`, it is only scored: nothing is printed, plotted or logged.
    """
    options = plan.options
    extras = load_extras(options.metric, choose_device(options.device))
    if extras and plan.stored and options.out and not original and _asks_only_for_metrics(plan):
        return _add_metrics(Store(options.out), plan, extras)
    needed = {*plan.selected, "exact", *(label for label, choice in plan.choices.items() if choice.overrides)}
    known = {
        label: choice.make() for label, choice in plan.choices.items() if label in needed or not plan.stored
    }
    with joined(options.device) as team, ExitStack() as stack:
        check_devices(options.devices, choose_device(options.device))
        with team.leader_first():
            inputs = Inputs(plan)
            asked = inputs.applicable(known)
            # The exact sampler runs wherever there is a reference: its row is the noise floor of every other.
            has_floor = not (
                inputs.task_settings.exchangeability or known["exact"].why_unsupported(inputs.problem)
            )
            solvers = asked | ({"exact": known["exact"]} if has_floor else {})
            out, selection = options.out or Path(), inputs.selection
            if team.leads:
                placement = Placement(inputs, known, list(solvers))
                if not options.out:
                    out, selection = placement.default_folder()
                identity = placement.identity(selection)
                if original:
                    _require_same(identity, original)
                require_usable(out, identity, patterns(Place.RUN))  # before a lock lands in a user's folder
                manifest = _manifest(out, inputs, selection, identity, list(asked), extras)
                stack.enter_context(claimed(out, is_private=True))
                if original and is_run(out):
                    _set_aside_earlier_repeat(Store(out), list(asked))
                _open(out, inputs, selection, identity, manifest)
        store = Store(team.broadcast(out), options.show_ids)
        fill(store, inputs.builder, Sampling(inputs.sampler, solvers), team, inputs.device, options.devices)
        if team.leads:
            context = Context(store.manifest.options, inputs.sampler, inputs.device)
            finish(store, inputs.builder, list(asked) if shown else None, options.wandb, context, extras)
    return Run(store.path)


def _asks_only_for_metrics(plan: EvaluatePlan) -> bool:
    """Tell whether a command names a finished run, and nothing that could change its other results."""
    assert plan.options.out
    store, idle = Store(plan.options.out), {"metric", *declared(EvaluateOptions, Kept.NOT)}
    is_finished = not _missing(store.path, store.manifest) and (store.path / SUMMARY).exists()
    is_finished &= not store.is_outdated
    return is_finished and plan.given.said.keys() <= idle and not any(plan.given.groups.values())


def _add_metrics(store: Store, plan: EvaluatePlan, extras: Mapping[str, Extra]) -> Run:
    """This loads neither the prior nor the data nor the solvers."""
    manifest = store.manifest
    assert manifest.command
    with joined(plan.options.device) as team, team.claim(store.path):
        if team.leads:
            options = manifest.command.options | {"metric": addresses(extras, manifest)}
            replace(manifest, command=replace(manifest.command, options=options)).write(store.path)
            context = Context(options, device=choose_device(plan.options.device))
            finish(
                Store(store.path, plan.options.show_ids),
                None,
                store.labels,
                plan.options.wandb,
                context,
                extras,
            )
    return Run(store.path)


def _require_same(identity: Identity, original: Store) -> None:
    if conflicts := identity.conflicts(original):
        raise UqdiffError(
            f"{original.path} cannot be repeated: its inputs have changed ({'; '.join(conflicts[:3])})."
        )
    if doubts := identity.doubts(original):
        log.warning("The code or state of %s is not known to be the original run's.", " and ".join(doubts))


def _set_aside_earlier_repeat(store: Store, asked: list[str]) -> None:
    """A repeat that found its draws stored would compare nothing new. An interrupted one has no maps yet."""
    if finished := [label for label in asked if store.maps_path(label).exists()]:
        log.info("The draws of an earlier repeat are now in %s.", set_aside(store, finished))


def _manifest(
    out: Path,
    inputs: Inputs,
    selection: Selection,
    identity: Identity,
    asked: list[str],
    extras: Mapping[str, Extra],
) -> Manifest:
    """Describe the run as this command asks for it."""
    plan, prior = inputs.plan, inputs.prior
    in_out = read_manifest(out) if is_run(out) else None
    earlier = plan.stored or in_out  # they differ when a run is repeated
    versions = {name: version(name) for name in ("torch", "numpy", "diffusers", "lightning")}
    command = Command(
        folder=str(Path.cwd().resolve()),
        options=_kept_options(inputs, earlier) | {"metric": addresses(extras, earlier)},
        solvers=_stored_solvers(in_out) | {label: plan.choices[label].record() for label in identity.solvers},
        shape=prior.shape if isinstance(prior.model, FunctionModel) else plan.prior.shape,  # type: ignore[arg-type]
        range=plan.prior.range,
        window=plan.prior.window,
        assumed=stated(plan.prior) | ({} if plan.prior.check else {"check": False}),
        distinct_positions=inputs.distinct_positions,
    )
    manifest = new_manifest(
        identity,
        selection.counts,
        command=command,
        asked=asked,
        cases=inputs.count,
        draws=plan.options.draws,
        case_list=selection.described[0],
        domain=prior.domain.name,
        synthetic=selection.synthetic,
        data=selection.source,
        prior={"source": prior.origin.source, "model": prior.model.kind, "synthetic": prior.synthetic},
        versions={"uqdiff": VERSION, "python": platform.python_version()} | versions,
    )
    is_ct = isinstance(inputs.builder.acquisition, SparseViewCT | PhysicalCT)
    if manifest.wants_tv and not is_ct:
        raise UqdiffError("--tv and --tv-weight are for CT with the task's own operator. Leave them out.")
    if manifest.has_lesions:
        _require_room_for_lesions(manifest)
    cases = islice(inputs.cases(selection), manifest.cases)
    return with_error_bars(manifest, earlier or manifest, plan.options, plan.given.groups["regions"], cases)


def _require_room_for_lesions(manifest: Manifest) -> None:
    """A slice without room stays a case, so that the patients do not depend on the lesions' sizes."""
    cases = manifest.case_list[: manifest.cases]
    if not (full := [case for case in cases if not any("inserted" in region for region in case.regions)]):
        return
    fact = (
        f"{len(full)} of {len(cases)} slices, such as case {cases.index(full[0])}, have no room in "
        f"their lungs for lesions of up to {max(manifest.task_settings['lesion_mm']):g} mm."
    )
    cure = "Choose slices through the lungs with --slices, or set a smaller task.lesion_mm."
    if len(full) == len(cases):
        raise UqdiffError(f"{fact} {cure}")
    log.warning("%s They get none, and count only for the pixels' figures. %s", fact, cure)


def _kept_options(inputs: Inputs, earlier: Manifest | None) -> dict[str, Any]:
    """Return the options that the manifest stores. An input is stored as the place where it was found."""
    options, said, before = inputs.plan.options, inputs.plan.given.said, earlier.options if earlier else {}
    found = {"prior": inputs.prior.origin.address, "data": inputs.root}
    found |= {"operator": address_of(options.operator), "solver": None}  # each solver has its own record
    for name in declared(EvaluateOptions, Kept.SCORING).keys() & before.keys() - said.keys():
        found[name] = before[name]
    kept = [name for name, one in declared(EvaluateOptions).items() if one.kept is not Kept.NOT]
    return {name: stored_form(found.get(name, getattr(options, name))) for name in kept}


def _stored_solvers(manifest: Manifest | None) -> dict[str, Any]:
    """Return the records of a run's solvers, with paths that hold from any folder."""
    if not (command := manifest and manifest.command):
        return {}
    own = {label: record for label, record in command.solvers.items() if record["solver"] not in SOLVERS}
    moved = {label: r | {"solver": address_of(command.located(r["solver"]))} for label, r in own.items()}
    return command.solvers | moved


def _open(out: Path, inputs: Inputs, selection: Selection, identity: Identity, manifest: Manifest) -> None:
    require_room(out, _missing(out, manifest) * 4 * math.prod(manifest.shape))

    def records(first: int) -> Iterator[Record]:
        return _records(inputs, inputs.cases(selection, first), len(selection.slices) - first)

    store = open_for_writing(out, identity, manifest, records)
    store.show_ids = inputs.plan.options.show_ids
    _complete_references(store, inputs)
    for note in what_was_done(store):
        log.info("%s", note)
    if store.manifest.wants_tv:
        _complete_tv(store, inputs.builder)
    for warning in unlike_training(store):
        log.warning("%s", warning)
    wanted, missing = len(identity.solvers) * store.cases * store.draws, _missing(out, manifest)
    state = f"{wanted - missing} of {wanted} draws stored" if missing < wanted else f"{wanted} draws to make"
    log.info("Run: %s (%s)", out, state)
    if missing:
        store.note_device(device_name(inputs.device))
    others = [label for label in store.labels if label not in manifest.asked]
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
        cases = (store.case_file.case(index, inputs.builder) for index in indices)
        with store.case_file.extended(_records(inputs, cases, len(indices))):
            log.info("Completed the stored reference of %d cases.", len(indices))


def _complete_tv(store: Store, builder: CaseBuilder) -> None:
    """Store the TV reconstruction of each case that has none, or has one with another weight."""

    def outdated() -> Iterator[Record]:
        for index in progress(range(store.cases), "Reconstructing with TV", unit="case"):
            record = store.case_file.record(index, builder)
            assert record.case.observation
            white = record.case.observation.whitened
            assert isinstance(white.operator, LinearOperator)
            weight = store.manifest.options["tv_weight"] or usual_weight(white.operator, white.sigma_y)
            if weight != record.tv_weight:
                image = total_variation(white.operator, white.y, white.sigma_y, weight)
                yield record._replace(tv=image, tv_weight=weight)

    if first := next(records := outdated(), None):
        with store.case_file.extended(chain([first], records)):
            pass


def _missing(out: Path, manifest: Manifest) -> int:
    """Count the draws that are still to be made."""
    if not is_run(out):
        return len(manifest.solvers) * manifest.cases * manifest.draws
    store = Store(out)
    folders = [store.chunks(label, manifest.cases) for label in manifest.solvers]
    return sum(len(chunk) for folder in folders for chunk in folder.missing(manifest.draws))
