"""Choose solver settings on validation cases, with Optuna's tree-structured Parzen estimator."""

import logging
import math
from dataclasses import dataclass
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
from uqdiff.drawing import Drawer, Metered
from uqdiff.errors import UqdiffError
from uqdiff.experiment import Setup
from uqdiff.files import write_json, write_text
from uqdiff.metrics.accuracy import psnr
from uqdiff.metrics.pixels import order_figures
from uqdiff.progress import progress
from uqdiff.solvers.base import Solver

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Case:
    setup: Setup
    y: Tensor
    target: Tensor  # the view of the truth


class Objective:
    """The mean over validation cases of the metric. Every trial uses the same random numbers."""

    def __init__(self, plan: TunePlan, inputs: Inputs) -> None:
        self.options, self.inputs, self.modality = plan.options, inputs, inputs.experiment.modality
        self.cases = [
            _Case(
                inputs.experiment.setup(record),
                torch.from_numpy(record["measurement"]),
                self.modality.view(torch.from_numpy(record["truth"]).double()),
            )
            for record in inputs.records()
        ]
        if self.options.metric == "psnr" and self.modality.data_range(self.cases[0].target) is None:
            raise UqdiffError("The toy has no PSNR. Use --metric crps.")
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.denoiser = Metered(inputs.prior.model.to(self.device), self.options.precision)

    def __call__(self, solver: Solver) -> float:
        """NaN if the solver cannot run, or if any draw diverges."""
        if solver.objection(self.inputs.problem):
            return math.nan
        draws = self.options.draws
        rows = [(case, index) for case in range(len(self.cases)) for index in range(draws)]
        drawer, parts = Drawer(solver, self.denoiser, self.device, self.options.batch), []
        size = len(rows) if self.inputs.experiment.shared else draws
        for group in (rows[start : start + size] for start in range(0, len(rows), size)):
            y, setup = torch.stack([self.cases[case].y for case, _ in group]), self.cases[group[0][0]].setup
            parts.append(drawer(setup, y, self.options.seed, group)["samples"])
        views = self.modality.view(torch.cat([torch.from_numpy(part) for part in parts]).double())
        return sum(map(self._score, views.split(draws), self.cases)) / len(self.cases)

    def _score(self, views: Tensor, case: _Case) -> float:
        if self.options.metric == "crps":
            return float(order_figures(lambda: [views], len(views), case.target)["crps"])  # type: ignore[arg-type]
        return float(psnr(views, case.target, self.modality.data_range(case.target) or 1).mean())


def run_tuning(plan: TunePlan) -> Path:
    options, evaluation = plan.options, plan.evaluation
    known = {label: evaluation.choices[label].make() for label in evaluation.selected}
    inputs = Inputs(evaluation)
    labels = [label for label in inputs.applicable(known) if label in plan.spaces]
    objective = Objective(plan, inputs)
    how: dict[str, Any] = {
        "metric": options.metric,
        "trials": options.trials,
        "cases": len(objective.cases),
        "draws": options.draws,
    }
    how |= {"data": inputs.cases.source, "prior": inputs.prior.source, "seed": options.seed}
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
        best = (max if options.metric == "psnr" else min)(scored, key=lambda trial: trial["value"])
        log.info("%s: %s %.4g with %s", label, options.metric, best["value"], best["settings"])
        target = choice.target if isinstance(choice.target, str) else choice.name
        named = {} if target == label else {"solver": target}
        config["solvers"][label] = named | choice.preset | choice.overrides | best["settings"]
        header = yaml.safe_dump({"Chosen on validation cases by uqdiff tune": how}, sort_keys=False)
        comment = "".join(f"# {line}\n" for line in header.splitlines())
        write_text(plan.config, comment + yaml.safe_dump(config, sort_keys=False))
        write_json(plan.config.with_suffix(".trials.json"), how | {"solvers": history})
    if not config["solvers"]:
        raise UqdiffError("No trial gave a result. Narrow the ranges with --set search.<name>=[low,high].")
    log.info("Use the settings with: --config %s", plan.config)
    return plan.config


def _search(
    choice: SolverChoice,
    space: dict[str, list[Any]],
    current: dict[str, Any],
    objective: Objective,
    plan: TunePlan,
) -> list[dict[str, Any]]:
    """Every trial's settings and value. The first is the current settings, so none worse is chosen."""
    options = plan.options
    distributions = {name: _distribution(values) for name, values in space.items()}
    for name, ends in space.items():
        choice.make(**{name: ends[-1]})  # an unknown name or a bad range is the user's to mend
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        seed=options.seed % 2**32, n_startup_trials=max(options.trials // 3, 1)
    )
    study = optuna.create_study(
        direction="maximize" if options.metric == "psnr" else "minimize", sampler=sampler
    )
    optuna.logging.set_verbosity(level)
    worst, trials = -math.inf if options.metric == "psnr" else math.inf, []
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
