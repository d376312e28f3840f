"""Choose solver settings on validation cases, with Optuna's tree-structured Parzen estimator."""

import glob
import logging
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import torch
import yaml
from torch import Tensor

from uqdiff.commands.inputs import Inputs
from uqdiff.commands.solver_options import SolverChoice
from uqdiff.commands.tune_options import TunePlan
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.table import METRICS, Metric, scores_of
from uqdiff.metrics.target import Target
from uqdiff.sampling import Row, default_device
from uqdiff.solvers.base import Solver
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import require_free, write_json, write_text
from uqdiff.support.names import choose
from uqdiff.support.progress import progress

log = logging.getLogger(__name__)

_HEADING = "Chosen on validation cases by uqdiff tune"


class Objective:
    """A metric pooled over the validation cases. Every trial uses the same random numbers."""

    def __init__(self, metric: Metric, inputs: Inputs) -> None:
        self.metric, self.inputs, self.draws = metric, inputs, inputs.plan.options.draws
        self.targets = [Target(case, inputs.prior.domain) for case in inputs.cases(inputs.selection)]
        # Made-up draws show whether the metric applies to these cases, and whether one draw is enough.
        zeros = torch.zeros(2, *inputs.prior.shape)
        if not self._scores(zeros, self.targets[0]):
            raise UqdiffError(f"These cases have no {metric.heading}. Use --metric crps.")
        if self.draws < 2 and not all(map(math.isfinite, self._scores(zeros[:1], self.targets[0]).values())):
            raise UqdiffError(f"--metric {metric.name} needs at least 2 draws.")
        inputs.sampler.device = default_device()
        inputs.prior.model.to(inputs.sampler.device)

    def __call__(self, solver: Solver) -> float:
        """Return NaN if the solver cannot run, or if any draw diverges."""
        if solver.objection(self.inputs.problem):
            return math.nan
        cases = [target.case for target in self.targets]
        rows = [
            Row(c.observation, c.index, draw) for c in cases if c.observation for draw in range(self.draws)
        ]
        samples = self.inputs.sampler.draw(solver, rows)["samples"]
        if samples.isnan().any():
            return math.nan
        return float(self.metric.pooled(list(map(self._scores, samples.split(self.draws), self.targets))))

    def _scores(self, samples: Tensor, target: Target) -> dict[str, Any]:
        return scores_of(Ensemble(lambda: [samples], target), self.metric.ratio or [self.metric.name])


def run_tuning(plan: TunePlan) -> Path:
    options, evaluation = plan.options, plan.evaluation
    # The mean over single draws goes by its short name, as `psnr` does for `psnr_mean`.
    tunable = {re.sub("(?<!_of)_mean$", "", name): metric for name, metric in METRICS.items() if metric.best}
    metric = tunable[choose("metric", options.metric, tunable)]
    _require_own(plan.config)
    known = {label: evaluation.choices[label].make() for label in evaluation.selected}
    inputs = Inputs(evaluation)
    labels = [label for label in inputs.applicable(known) if label in plan.spaces]
    objective = Objective(metric, inputs)
    how: dict[str, Any] = {
        "metric": options.metric,
        "trials": options.trials,
        "cases": len(objective.targets),
        "draws": options.draws,
    }
    how |= {"data": inputs.selection.source, "prior": inputs.prior.origin.source, "seed": options.seed}
    config: dict[str, Any] = {"task": {"name": evaluation.task.name, **plan.task}, "solvers": {}}
    history = {}
    for label in labels:
        choice = evaluation.choices[label]
        current = known[label].describe()["hyperparameters"]
        history[label] = _search(choice, plan.spaces[label], current, objective, plan)
        scored = [trial for trial in history[label] if trial["value"] is not None]
        if not scored:
            log.warning("%s: every trial diverged or was refused, so it has no settings.", label)
            continue
        best = (max if metric.best == "max" else min)(scored, key=lambda trial: trial["value"])
        log.info("%s: %s %.4g with %s", label, options.metric, best["value"], best["settings"])
        named = {"solver": choice.target} if isinstance(choice.target, str) and choice.target != label else {}
        config["solvers"][label] = named | choice.preset | choice.overrides | best["settings"]
        header = yaml.safe_dump({_HEADING: how}, sort_keys=False)
        comment = "".join(f"# {line}\n" for line in header.splitlines())
        write_text(plan.config, comment + yaml.safe_dump(config, sort_keys=False))
        write_json(plan.config.with_suffix(".trials.json"), how | {"solvers": history})
    if not config["solvers"]:
        raise UqdiffError("No trial gave a result. Narrow the ranges with --set search.<name>=[low,high].")
    log.info("Use the settings with: --config %s", plan.config)
    return plan.config


def _require_own(config: Path) -> None:
    """Only a config that an earlier search wrote may be replaced, and its trials with it."""
    if not (config.is_file() and config.read_bytes().startswith(f"# {_HEADING}".encode())):
        require_free(
            config.parent, [glob.escape(config.name), glob.escape(config.with_suffix(".trials.json").name)]
        )


def _search(
    choice: SolverChoice,
    space: dict[str, list[Any]],
    current: dict[str, Any],
    objective: Objective,
    plan: TunePlan,
) -> list[dict[str, Any]]:
    """Return every trial's settings and value. The first is the current settings, so no worse are chosen."""
    options, maximise = plan.options, objective.metric.best == "max"
    distributions = {name: _distribution(values) for name, values in space.items()}
    for name, ends in space.items():
        choice.make(**{name: ends[-1]})  # an unknown name or a bad range is the user's to mend
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        seed=options.seed % 2**32, n_startup_trials=max(options.trials // 3, 1)
    )
    study = optuna.create_study(direction="maximize" if maximise else "minimize", sampler=sampler)
    optuna.logging.set_verbosity(level)
    worst, trials = -math.inf if maximise else math.inf, []
    for number in progress(range(options.trials), choice.label, unit="trial"):
        trial = study.ask(distributions) if number else None
        values = {name: current[name] for name in space if name in current}
        if trial:
            values = {
                name: float(f"{v:.2g}") if isinstance(v, float) else v for name, v in trial.params.items()
            }
        value = _attempt(partial(choice.make, **values), objective)
        if trial:
            study.tell(trial, worst if math.isnan(value) else value)
        trials.append({"settings": values, "value": value if math.isfinite(value) else None})
    return trials


def _attempt(make: partial[Solver], objective: Objective) -> float:
    try:
        solver = make()
    except UqdiffError:  # two settings that contradict each other
        return math.nan
    return objective(solver)


def _distribution(values: list[Any]) -> optuna.distributions.BaseDistribution:
    """Two numbers are a range, logarithmic if it spans a factor of ten. Anything else lists choices."""
    if len(values) != 2 or not all(type(end) in (int, float) for end in values):
        return optuna.distributions.CategoricalDistribution(values)
    low, high = values
    whole = isinstance(low, int) and isinstance(high, int) and high > 1
    kind = optuna.distributions.IntDistribution if whole else optuna.distributions.FloatDistribution
    return kind(low, high, log=0 < 10 * low <= high)
