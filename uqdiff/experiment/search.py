"""Search a solver's settings for the best value of a metric on validation cases, within a budget of passes.

It uses Optuna's tree-structured Parzen estimator. Each trial is stored, so that a search can resume.
"""

import glob
import json
import logging
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import optuna
import torch
from torch import Tensor

from uqdiff.experiment.inputs import Inputs
from uqdiff.experiment.solvers import SolverChoice
from uqdiff.metrics.context import Context
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.table import METRICS, Metric, scores_of
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict.evidence import LEAST_DRAWS, evidence_of
from uqdiff.metrics.verdict.exchange import exchange_of, judge_exchange
from uqdiff.metrics.verdict.judge import judge
from uqdiff.options import TuneOptions
from uqdiff.sampling import Row
from uqdiff.solvers.base import Solver
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import read_versioned, require_free, write_json
from uqdiff.support.progress import progress

log = logging.getLogger(__name__)

_LENGTHS = ("steps", "iterations")  # the settings that make a solver longer
_OF_REFERENCE = ("variance_ratio", "variance_map_error", "lesion_probability_error")
DISTANCE = METRICS["distance"]
FORMAT = 1
HEADING = "Chosen on validation cases by uqdiff tune"  # the first line of a config that a search wrote
Trial = dict[str, Any]  # its "settings", and its "value" or None


class ValidationCases:
    """The cases of one task and prior. Every trial uses the same random numbers on them."""

    def __init__(self, metric: Metric, inputs: Inputs) -> None:
        self.metric, self.inputs, self.draws = metric, inputs, inputs.plan.options.draws
        self._context = Context(sampler=inputs.sampler, device=inputs.device)
        cases = inputs.cases(inputs.selection)
        self._is_exchange = inputs.task_settings.exchangeability
        if metric is DISTANCE and self._is_exchange:
            self.targets = [Target(case, inputs.prior.domain) for case in cases]
        elif metric is DISTANCE or metric.name in _OF_REFERENCE:
            self._require_reference()
            self.targets = [inputs.target(case) for case in cases]
            if not all(target.exact and target.exact.converged for target in self.targets):
                raise UqdiffError("The reference has not converged on these cases, so there is no distance.")
        else:
            self.targets = [Target(case, inputs.prior.domain) for case in cases]
            self._require_applicable()
        inputs.sampler.device = inputs.device
        inputs.prior.model.to(inputs.sampler.device)

    def value(self, solver: Solver) -> float:
        """Return NaN if the solver cannot run, or if any draw diverges."""
        if self.inputs.sampler.why_unsupported(solver, self.inputs.problem):
            return math.nan
        samples = self.inputs.sampler.draw(solver, self._rows())["samples"]
        if samples.isnan().any():
            return math.nan
        by_case = list(zip(samples.split(self.draws), self.targets, strict=True))
        if self.metric is not DISTANCE:
            return float(self.metric.pooled([self._scores(*pair) for pair in by_case]))
        ensembles = [Ensemble([draws].copy, target) for draws, target in by_case]
        if self._is_exchange:
            return judge_exchange(list(map(exchange_of, ensembles))).distance
        evidence = map(evidence_of, ensembles)
        return judge({number: case for number, case in enumerate(evidence) if case}).distance

    def passes(self, solver: Solver) -> int:
        """Return the forward and backward passes of one draw. If a solver states none, they are counted."""
        if calls := solver.calls(self.inputs.problem):
            return calls * (1 + solver.backward_passes)
        drawn = self.inputs.sampler.draw(solver, self._rows()[:1])
        return round(float(drawn["denoiser_calls"] + drawn["backward_passes"]))

    def _rows(self) -> list[Row]:
        cases = [target.case for target in self.targets]
        return [
            Row(c.observation, c.index, draw) for c in cases if c.observation for draw in range(self.draws)
        ]

    def _require_reference(self) -> None:
        reference = self.inputs.problem.reference
        if reason := reference.why_unknown if reference else "this prior has none":
            cure = "Use --suite quick, or a mixture, sparse or lesions prior."
            raise UqdiffError(f"--metric {self.metric.name} needs the true posterior, but {reason}. {cure}")
        if self.draws < LEAST_DRAWS:
            raise UqdiffError(f"--metric {self.metric.name} needs at least {LEAST_DRAWS} draws.")

    def _require_applicable(self) -> None:
        """Made-up draws show whether the metric applies to these cases, and whether one draw is enough."""
        made_up = torch.rand(
            max(self.draws, 2), *self.inputs.prior.shape, generator=torch.Generator().manual_seed(0)
        )
        if not self._scores(made_up, self.targets[0]):
            raise UqdiffError(f"These cases have no {self.metric.heading}. Use --metric crps.")
        if self.draws < 2 and not all(
            map(math.isfinite, self._scores(made_up[:1], self.targets[0]).values())
        ):
            raise UqdiffError(f"--metric {self.metric.name} needs at least 2 draws.")

    def _scores(self, samples: Tensor, target: Target) -> dict[str, Any]:
        return scores_of(Ensemble(lambda: [samples], target), self.metric.parts, self._context)


class Objective:
    """The metric over one set of cases, or its geometric mean over the parts of a suite."""

    def __init__(self, metric: Metric, inputs: Sequence[Inputs], budget: int | None) -> None:
        self.metric, self.budget = metric, budget
        self.parts = [ValidationCases(metric, one) for one in inputs]

    def __call__(self, solver: Solver) -> float:
        """Return NaN if the solver fails, or is over the budget."""
        if self.budget and self.passes(solver) > self.budget:
            return math.nan
        values = [part.value(solver) for part in self.parts]
        if len(values) == 1 or not all(map(math.isfinite, values)):
            return sum(values)
        return statistics.geometric_mean(values)

    def passes(self, solver: Solver) -> int:
        return max(part.passes(solver) for part in self.parts)

    def most_steps(self, make: Callable[[int], Solver]) -> int:
        """Return the largest number of steps, from 2 on, at which `make(steps)` keeps within the budget."""
        assert self.budget
        fitting, too_many = 2, self.budget + 1
        while too_many - fitting > 1:
            middle = (fitting + too_many) // 2
            if self.passes(make(middle)) <= self.budget:
                fitting = middle
            else:
                too_many = middle
        return fitting


class TrialLog:
    """The file of trials beside `config`. `how` says, for people, how the search was run."""

    def __init__(self, config: Path, how: dict[str, Any]) -> None:
        self._path, self._how = config.with_suffix(".trials.json"), how
        self._earlier = _earlier_search(config, self._path)
        self._trials: dict[str, list[Trial]] = dict(self._earlier.get("solvers", {}))
        self._identities: dict[str, str] = dict(self._earlier.get("identities", {}))

    def known(self, label: str, identity: str) -> list[Trial]:
        """Return the stored trials of a solver, if all that decides their values has the hash `identity`."""
        return self._trials[label] if self._identities.get(label) == identity else []

    def save(self, label: str, identity: str, trials: list[Trial]) -> None:
        self._trials[label], self._identities[label] = trials, identity
        self._write()

    def keep_only(self, labels: list[str]) -> None:
        """Drop the trials of solvers that the finished search did not include."""
        self._trials = {label: self._trials[label] for label in labels}
        self._identities = {label: self._identities[label] for label in labels}
        self._write()

    def _write(self) -> None:
        found = {"solvers": self._trials, "identities": self._identities}
        write_json(self._path, {"format": FORMAT, **self._how, **found})


def _earlier_search(config: Path, trials: Path) -> dict[str, Any]:
    """Read what an earlier search stored. Files of these names that are anyone else's are refused."""
    has_own_config = config.is_file() and config.read_bytes().startswith(f"# {HEADING}".encode())
    try:
        can_resume = "identities" in json.loads(trials.read_bytes())
    except (OSError, ValueError, TypeError):
        can_resume = False
    if not has_own_config:
        require_free(config.parent, [glob.escape(path.name) for path in (config, trials)[: 2 - can_resume]])
    return read_versioned(trials, FORMAT) if can_resume else {}


class Search:
    """One solver's search. The first trial has its `current` settings, so no worse ones are chosen."""

    def __init__(
        self,
        choice: SolverChoice,
        current: dict[str, Any],
        space: dict[str, list[Any]],
        objective: Objective,
        options: TuneOptions,
    ) -> None:
        self._choice, self._current, self._space = choice, current, space
        self._objective, self._options = objective, options
        for name, ends in self._space.items():
            choice.make(**{name: ends[-1]})  # an unknown name or a bad range is the user's to mend

    def run(self, trial_log: TrialLog, identity: str) -> list[Trial]:
        """Return every trial. A resumed search asks the same questions again, and looks up the answers."""
        label, study, trials = self._choice.label, self._study(), list[Trial]()
        distributions = {name: _distribution(values) for name, values in self._space.items()}
        metric = self._objective.metric
        if stored := trial_log.known(label, identity):
            log.info("%s: resuming, with %d trials stored.", label, len(stored))
        for number in progress(range(self._options.trials), label, unit="trial"):
            asked = study.ask(distributions) if number else None
            values = {name: self._current[name] for name in self._space if name in self._current}
            if asked:
                values = {
                    k: float(f"{v:.2g}") if isinstance(v, float) else v for k, v in asked.params.items()
                }
            trials.append(self._trial(values, [*stored, *trials]))
            if asked:
                study.tell(asked, math.inf if (value := trials[-1]["value"]) is None else metric.loss(value))
            trial_log.save(label, identity, trials + stored[len(trials) : self._options.trials])
        return trials

    def _study(self) -> optuna.Study:
        options, level = self._options, optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        startup = max(options.trials // 3, 1)
        sampler = optuna.samplers.TPESampler(seed=options.seed % 2**32, n_startup_trials=startup)
        study = optuna.create_study(direction="minimize", sampler=sampler)
        optuna.logging.set_verbosity(level)
        return study

    def _trial(self, values: dict[str, Any], done: list[Trial]) -> Trial:
        try:
            values = values | self._length(values)
            solver = self._choice.make(**values)
        except UqdiffError:  # two settings that contradict each other
            return {"settings": values, "value": None}
        if same := [trial for trial in done if trial["settings"] == values]:
            return same[0]
        value = self._objective(solver)
        return {"settings": values, "value": value if math.isfinite(value) else None}

    def _length(self, values: dict[str, Any]) -> dict[str, int]:
        """Return the number of steps that fills the budget, if there is one and the user has left it free."""
        free = [name for name in _LENGTHS if type(self._current.get(name)) is int]
        if not (self._objective.budget and free) or free[0] in (*values, *self._choice.overrides):
            return {}
        return {
            free[0]: self._objective.most_steps(lambda steps: self._choice.make(**values, **{free[0]: steps}))
        }


def _distribution(values: list[Any]) -> optuna.distributions.BaseDistribution:
    """Two numbers are a range, logarithmic if it spans a factor of ten. Anything else lists choices."""
    if len(values) != 2 or not all(type(end) in (int, float) for end in values):
        return optuna.distributions.CategoricalDistribution(values)
    low, high = values
    whole = isinstance(low, int) and isinstance(high, int) and high > 1
    kind = optuna.distributions.IntDistribution if whole else optuna.distributions.FloatDistribution
    return kind(low, high, log=0 < 10 * low <= high)
