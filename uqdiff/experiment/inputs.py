"""Gather what an evaluation runs on: the prior, the physics, the cases and the solvers that apply."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uqdiff.datamodules import default_root, open_dataset
from uqdiff.datamodules.base import CaseRequest, ImageDataModule, LazySlice, as_scanned, numbered
from uqdiff.deepinverse import is_physics, noise_of
from uqdiff.domains import Shape
from uqdiff.experiment.plan import EvaluatePlan
from uqdiff.experiment.prior_samples import PriorSamples, with_sampler
from uqdiff.experiment.priors import announce_prior, default_prior, find_prior, with_stored_hash
from uqdiff.metrics.features import make_profile
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict.exchange import usual_cases
from uqdiff.observation import Case, Observation, Problem
from uqdiff.options import slice_numbers
from uqdiff.priors.patch import PatchUNet
from uqdiff.priors.prior import Prior
from uqdiff.runs.manifest import WITH_PHYSICS_OF, CaseEntry
from uqdiff.sampling import DrawOptions, Row, Sampler
from uqdiff.solvers.base import Solver
from uqdiff.support import user_code
from uqdiff.support.devices import announce_device, choose_device
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest, free_bytes, require_room
from uqdiff.support.fingerprint import fingerprint
from uqdiff.support.progress import progress
from uqdiff.support.settings import MAX_CASES, identifying
from uqdiff.tasks.base import Acquisition, Slice
from uqdiff.tasks.cases import CaseBuilder
from uqdiff.tasks.like import Scanner
from uqdiff.tasks.own import OwnOperator, load_operator
from uqdiff.tasks.pictures import Degradation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """The slices that become a run's cases."""

    slices: list[LazySlice]
    counts: list[int]  # the rising numbers of cases that the run has had
    source: str
    synthetic: bool

    @cached_property
    def described(self) -> tuple[list[CaseEntry], list[str]]:
        """Each slice's entry in the manifest, and the hash of its arrays."""
        listed, hashes, patients = [], [], set()  # a patient's first case holds all of their hashes
        for load in progress(self.slices, "Preparing cases", unit="case"):
            one = load()
            entry = CaseEntry(
                patient=one.patient,
                name=one.name,
                is_picked=one.is_picked,
                boxes=list(one.boxes),
                marks=list(one.patient_hashes[: 1 if one.patient in patients else None]),
                regions=[region.as_json() for region in one.regions],
                location=one.location and one.location.as_json(),
            )
            listed.append(entry)
            patients.add(one.patient)
            hashes.append(one.hash())
        return listed, hashes


class Inputs:
    """A stored run never looks in priors/ or data/: where it names neither, it used the built-in ones."""

    def __init__(self, plan: EvaluatePlan, quiet: bool = False) -> None:
        self.plan, options, task = plan, plan.options, plan.task
        self.device = choose_device(options.device) if quiet else announce_device(options.device)
        given = default_prior(task.domain) if options.prior is None and not plan.stored else options.prior
        self.prior = with_stored_hash(_prior_at_size(given, plan), plan)
        if not quiet:
            announce_prior(self.prior)
        task = replace(task, acquisition=with_sampler(task.acquisition, self.prior.model, bool(plan.stored)))
        how = DrawOptions(
            draws=options.draws, seed=options.seed, batch=options.batch, precision=options.precision
        )
        self.sampler, shape = Sampler(self.prior, how), self.prior.shape
        own = options.operator
        own = user_code.load(own) if user_code.is_import_path(own) else own
        self.operator = None if own is None else load_operator(own, shape)
        self.operator_state = self.operator and fingerprint(self.operator, "the operator")
        if is_physics(own) and not plan.noise_is_set and (level := noise_of(own)) is not None:
            task = replace(task, acquisition=replace(task.acquisition, noise=level))
        if self.operator:
            acquisition: Acquisition = OwnOperator.replacing(task.acquisition, self.operator)
        else:
            acquisition = task.acquisition.for_domain(self.prior.domain)
        self._numbers = slice_numbers(options.slices) if options.slices else None
        self._recorded: list[Slice] = []
        has_files = options.data or (not plan.stored and default_root(task.dataset))
        if options.measurement or options.like or not has_files or acquisition.truth == "prior":
            acquisition = acquisition.without_patients()
        if options.measurement:
            acquisition, self._recorded = acquisition.read(options.measurement, shape)
            if self._numbers:
                self._recorded = numbered([(str(options.measurement), self._recorded)], self._numbers)
            acquisition = acquisition if plan.stored else acquisition.with_model_error(self._recorded)
            noise = (
                "estimated from it" if acquisition.noise is None else f"{acquisition.noise:g} (task.noise)"
            )
            log.info("Measurement: %s, with noise %s", options.measurement, noise)
        if options.like:
            acquisition, of_scanner = replace(acquisition, held_out=0).read(options.like, shape)
        self.task_settings = task.acquisition if self.operator else acquisition
        self._from_prior = acquisition.truth == "prior"
        self._needs_data = not (
            options.measurement or (self._from_prior and CaseBuilder(acquisition, shape).shares_physics)
        )
        if options.data and not self._needs_data:
            raise UqdiffError(
                "With task.truth=prior the ground truths come from the prior. Leave out --data."
            )
        self.root = options.data or (
            default_root(task.dataset) if self._needs_data and not plan.stored else None
        )
        command = plan.stored and plan.stored.command
        self.distinct_positions = not command or command.distinct_positions
        if self._numbers and self._from_prior:
            raise UqdiffError("With task.truth=prior there are no scans. Leave out --slices.")
        self.count = options.cases or len(self._recorded) or self._usual_count()
        _require_room(plan, self.count, shape)
        self.task_settings = self.task_settings.for_sources(self._sources(), shape[-1])
        self.builder = CaseBuilder(acquisition if self.operator else self.task_settings, shape)
        self._scanner = Scanner(self.builder, of_scanner) if options.like else None
        self.selection = self.select(plan.stored.case_counts if plan.stored else [])

    def _sources(self) -> Iterator[Slice]:
        """Yield the data set's slices that the task's own operator will measure."""
        if self._needs_data and not (self._from_prior or self.operator):
            yield from (load() for load in self._data_slices([self.count]))

    def _usual_count(self) -> int:
        if self.task_settings.exchangeability:
            return usual_cases(self.prior.shape)
        if not self._numbers:
            return self.plan.task.cases
        if (count := len(self._acquired)) > MAX_CASES:
            raise UqdiffError(f"--slices gives {count} cases, and the limit is {MAX_CASES}. Choose fewer.")
        return count

    @cached_property
    def _acquired(self) -> list[LazySlice]:
        assert self._numbers
        return self._data.acquired(self._request([]), self._numbers)

    def select(self, earlier_counts: Sequence[int]) -> Selection:
        """Choose the slices. A run that has had `earlier_counts` cases keeps those, and gains any more."""
        counts = list(earlier_counts)
        if self.count > max(counts, default=0):
            counts.append(self.count)
        count, options = counts[-1], self.plan.options
        if options.measurement:
            if count > len(self._recorded):
                raise UqdiffError(
                    f"--cases is {count}, but {options.measurement} holds {len(self._recorded)}."
                )
            slices: list[LazySlice] = [partial(replace, one) for one in self._recorded[:count]]
            return Selection(slices, counts, str(options.measurement), synthetic=False)
        slices, source = [partial(Slice, "", "")] * count, "samples of the prior"
        if self._needs_data:
            slices = self._data_slices(counts)
            if self._scanner:
                slices = [partial(self._scanner.scanned, load, index) for index, load in enumerate(slices)]
            if not self._from_prior:
                slices = as_scanned(slices, self.task_settings, self.prior.domain, options.seed)
                return Selection(slices, counts, self._data.source, self._data.synthetic)
            source += WITH_PHYSICS_OF + self._data.source
        origin = [options.seed, self.task_settings.split]
        slices = [partial(_without_truth, origin, *pair) for pair in enumerate(slices)]
        return Selection(slices, counts, source, synthetic=True)

    def cases(self, selection: Selection, first: int = 0) -> Iterator[Case]:
        """Measure the slices from number `first` on."""
        samples = PriorSamples(self.sampler, self.task_settings, self.device)
        truths = samples.numbered(range(first, len(selection.slices)))
        for index, load in enumerate(selection.slices[first:], start=first):
            source = replace(load(), truth=next(truths)) if self._from_prior else load()
            yield self.builder.measure(source, index, self.plan.options.seed)

    @torch.no_grad()
    def target(self, case: Case) -> Target:
        """Return `case` with its baseline and, where the prior has one, its reference."""
        acquisition, observation = self.builder.acquisition, case.observation
        assert observation
        _, directions = acquisition.directions() or (None, None)
        baseline = acquisition.baseline(observation)
        exact = None if acquisition.exchangeability else self.sampler.true_posterior(observation, directions)
        target = Target(case, self.prior.domain, None if baseline is None else baseline[0], exact, directions)
        if exact is None:
            return target
        return replace(target, profile=make_profile(self.sampler.reference_draws(observation), target))

    @cached_property
    def problem(self) -> Problem:
        """A problem like the first case's, for asking solvers whether they can run."""
        return self.sampler.problem([self._observation])

    @cached_property
    def _observation(self) -> Observation:
        source = self.selection.slices[0]()
        source = replace(source, truth=np.zeros(self.prior.shape, np.float32)) if self._from_prior else source
        observation = self.builder.measure(source, 0, self.plan.options.seed).observation
        assert observation
        return observation

    def try_out(self, solver: Solver) -> None:
        """Make one draw, so that a solver which cannot run here raises its error."""
        self.sampler.require_runnable("it", solver, self._observation)
        self.sampler.draw(solver, [Row(self._observation, 0, 0)])

    def applicable(self, known: dict[str, Solver]) -> dict[str, Solver]:
        """Return the selected solvers, without those that only `all` asked for and that cannot run here."""
        solvers = {}
        for label in self.plan.selected:
            reason = self.sampler.why_unsupported(known[label], self.problem)
            if reason is None:
                solvers[label] = known[label]
                if caution := known[label].caution(self.problem):
                    log.warning("%s: %s.", label, caution)
            elif label in self.plan.optional and not self.plan.choices[label].overrides:
                log.info("Skipping %s: %s.", label, reason)
            else:
                raise UqdiffError(f"{label} cannot run here: {reason}.")
        operator = self.problem.operator
        factorising = [label for label, solver in solvers.items() if solver.factorises]
        if factorising and not operator.why_not_spectral and (cost := operator.svd_cost):
            log.info("The operator's SVD is used by %s. It takes %s.", ", ".join(factorising), cost)
        return solvers

    def _data_slices(self, counts: list[int]) -> list[LazySlice]:
        if not self._numbers:
            return self._data.slices(self._request(counts))
        if counts[-1] > len(self._acquired):
            raise UqdiffError(f"--cases is {counts[-1]}, but --slices gives only {len(self._acquired)}.")
        return self._acquired[: counts[-1]]

    def _request(self, counts: list[int]) -> CaseRequest:
        request = CaseRequest.of(counts, self.task_settings, self.plan.options.seed, self.prior)
        return replace(request, distinct_positions=self.distinct_positions)

    @cached_property
    def _data(self) -> ImageDataModule:
        return open_dataset(self.plan.task.dataset, self.root, self.prior.shape, self.prior.domain)


def hash_of_inputs(plan: EvaluatePlan) -> str:
    """Hash the prior, the task and any operator of the user's."""
    inputs = Inputs(plan, quiet=True)
    origin, precision = inputs.prior.origin, plan.options.precision
    about = [inputs.prior.shape, identifying(inputs.task_settings), inputs.selection.source, precision]
    return digest(origin.hash, origin.fingerprint, inputs.operator_state, about)


def _require_room(plan: EvaluatePlan, cases: int, shape: Shape) -> None:
    """Refuse before any case is prepared. The run is not known yet, so any stored draws count as its own."""
    out = plan.options.out or Path("runs")
    solvers = max(len(set(plan.selected) - plan.optional), 1)
    needed = solvers * cases * plan.options.draws * 4 * math.prod(shape)
    if needed > free_bytes(out):
        require_room(out, needed - sum(file.stat().st_size for file in out.glob("**/draws/*/*.h5")))


def _prior_at_size(given: Any, plan: EvaluatePlan) -> Prior:
    domain, size, shape = plan.task.domain(), plan.options.size, plan.prior.shape
    prior = find_prior(given, domain, shape or (domain.shape(size) if size else None), plan.prior)
    file, acquisition = plan.options.measurement, plan.task.acquisition
    is_free = plan.options.operator is None and not (size or shape)
    if file and is_free and isinstance(prior.model, PatchUNet) and isinstance(acquisition, Degradation):
        return replace(prior, model=prior.model.resized(*acquisition.size_for(file)))
    if size and prior.shape[1:] != (size, size):
        raise UqdiffError(
            f"--size is {size}, but the prior {prior.origin.source} has the shape {list(prior.shape)}. Leave "
            "out --size and prior.shape, or use a prior that takes any size: python train.py --model patch"
        )
    return prior


def _without_truth(origin: object, index: int, load: LazySlice) -> Slice:
    """Keep a slice's physics for a sample of the prior, which `origin` and `index` decide."""
    hashes = [digest("prior sample", origin, index)]
    blank = replace(load(), truth=None, boxes=(), regions=(), location=None)
    return replace(blank, patient=f"prior sample {index}", name="", patient_hashes=hashes)
