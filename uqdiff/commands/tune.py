"""Choose solver settings on validation cases, with Optuna's tree-structured Parzen estimator."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import optuna
import yaml

from uqdiff import __version__
from uqdiff.commands.inputs import Inputs
from uqdiff.commands.objective import Objective
from uqdiff.commands.placement import Placement
from uqdiff.commands.solver_options import SolverChoice
from uqdiff.commands.trials import HEADING, Trial, TrialLog
from uqdiff.commands.tune_options import TunePlan
from uqdiff.metrics.table import METRICS
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest, write_text
from uqdiff.support.names import choose
from uqdiff.support.progress import progress

log = logging.getLogger(__name__)

_LENGTHS = ("steps", "iterations")  # the settings that make a solver longer


def run_tuning(plan: TunePlan) -> Path:
    options, evaluation = plan.options, plan.evaluations[0]
    # The mean over single draws goes by its short name, as `psnr` does for `psnr_mean`.
    tunable = {re.sub("(?<!_of)_mean$", "", name): metric for name, metric in METRICS.items() if metric.best}
    metric = tunable[choose("metric", options.metric, tunable)]
    known = {label: evaluation.choices[label].make() for label in evaluation.selected}
    inputs = [Inputs(one) for one in plan.evaluations]
    labels = [label for label in inputs[0].applicable(known) if label in plan.spaces]
    how = _method(plan, inputs)
    trial_log, objective = TrialLog(plan.config, how), Objective(metric, inputs, options.passes)
    cases = [Placement(one, {}, []).identity(one.selection).of_run(one.count) for one in inputs]
    config: dict[str, Any] = {} if options.suite else {"task": {"name": evaluation.task.name, **plan.task}}
    config["solvers"] = {}
    for label in labels:
        choice, described = evaluation.choices[label], known[label].describe()
        identity = digest(__version__, metric.name, options.draws, options.passes, cases, described)
        trials = _Search(choice, described["hyperparameters"], objective, plan).run(trial_log, identity)
        scored = [trial for trial in trials if trial["value"] is not None]
        if not scored:
            log.warning(
                "%s: every trial diverged, was refused or was over budget, so it has no settings.", label
            )
            continue
        best = (max if metric.best == "max" else min)(scored, key=lambda trial: trial["value"])
        log.info("%s: %s %.4g with %s", label, options.metric, best["value"], best["settings"])
        named = {"solver": choice.target} if isinstance(choice.target, str) and choice.target != label else {}
        config["solvers"][label] = named | choice.preset | choice.overrides | best["settings"]
        header = yaml.safe_dump({HEADING: how}, sort_keys=False)
        comment = "".join(f"# {line}\n" for line in header.splitlines())
        write_text(plan.config, comment + yaml.safe_dump(config, sort_keys=False))
    trial_log.keep_only(labels)
    if not config["solvers"]:
        raise UqdiffError("No trial gave a result. Narrow the ranges with --set search.<name>=[low,high].")
    log.info("Use the settings with: --config %s", plan.config)
    return plan.config


def _method(plan: TunePlan, inputs: list[Inputs]) -> dict[str, Any]:
    options = plan.options
    how: dict[str, Any] = {"metric": options.metric, "trials": options.trials}
    how |= {"cases": sum(one.count for one in inputs), "draws": options.draws}
    how |= {"data": inputs[0].selection.source, "prior": inputs[0].prior.origin.source, "seed": options.seed}
    if options.suite:
        how |= {"data": f"validation cases of the {options.suite} suite", "prior": "those of its exams"}
    return how | ({"passes": options.passes} if options.passes else {})


class _Search:
    """One solver's search. The first trial has its `current` settings, so no worse ones are chosen."""

    def __init__(
        self, choice: SolverChoice, current: dict[str, Any], objective: Objective, plan: TunePlan
    ) -> None:
        self._choice, self._current, self._objective, self._options = choice, current, objective, plan.options
        self._space = plan.spaces[choice.label]
        for name, ends in self._space.items():
            choice.make(**{name: ends[-1]})  # an unknown name or a bad range is the user's to mend

    def run(self, trial_log: TrialLog, identity: str) -> list[Trial]:
        """Return every trial. A resumed search asks the same questions again, and looks up the answers."""
        label, study, trials = self._choice.label, self._study(), list[Trial]()
        distributions = {name: _distribution(values) for name, values in self._space.items()}
        worst = -math.inf if self._objective.metric.best == "max" else math.inf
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
                study.tell(asked, worst if trials[-1]["value"] is None else trials[-1]["value"])
            trial_log.save(label, identity, trials + stored[len(trials) : self._options.trials])
        return trials

    def _study(self) -> optuna.Study:
        options, level = self._options, optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        maximise = self._objective.metric.best == "max"
        startup = max(options.trials // 3, 1)
        sampler = optuna.samplers.TPESampler(seed=options.seed % 2**32, n_startup_trials=startup)
        study = optuna.create_study(direction="maximize" if maximise else "minimize", sampler=sampler)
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
