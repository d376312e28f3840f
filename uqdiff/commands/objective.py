"""What `tune` optimises: a metric of a solver's draws on validation cases, within a budget of passes."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from uqdiff.commands.inputs import Inputs
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.evidence import LEAST_DRAWS, evidence_of
from uqdiff.metrics.judge import judge
from uqdiff.metrics.table import METRICS, Metric, scores_of
from uqdiff.metrics.target import Target
from uqdiff.sampling import Row
from uqdiff.solvers.base import Solver
from uqdiff.support.errors import UqdiffError

DISTANCE = METRICS["distance"]


class ValidationCases:
    """The cases of one task and prior. Every trial uses the same random numbers on them."""

    def __init__(self, metric: Metric, inputs: Inputs) -> None:
        self.metric, self.inputs, self.draws = metric, inputs, inputs.plan.options.draws
        cases = inputs.cases(inputs.selection)
        if metric is DISTANCE:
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
        if self.inputs.sampler.objection(solver, self.inputs.problem):
            return math.nan
        samples = self.inputs.sampler.draw(solver, self._rows())["samples"]
        if samples.isnan().any():
            return math.nan
        by_case = list(zip(samples.split(self.draws), self.targets, strict=True))
        if self.metric is not DISTANCE:
            return float(self.metric.pooled([self._scores(*pair) for pair in by_case]))
        evidence = [evidence_of(Ensemble([draws].copy, target)) for draws, target in by_case]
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
            raise UqdiffError(f"--metric distance needs the true posterior, but {reason}. {cure}")
        if self.draws < LEAST_DRAWS:
            raise UqdiffError(f"--metric distance needs at least {LEAST_DRAWS} draws.")

    def _require_applicable(self) -> None:
        """Made-up draws show whether the metric applies to these cases, and whether one draw is enough."""
        zeros = torch.zeros(2, *self.inputs.prior.shape)
        if not self._scores(zeros, self.targets[0]):
            raise UqdiffError(f"These cases have no {self.metric.heading}. Use --metric crps.")
        if self.draws < 2 and not all(map(math.isfinite, self._scores(zeros[:1], self.targets[0]).values())):
            raise UqdiffError(f"--metric {self.metric.name} needs at least 2 draws.")

    def _scores(self, samples: Tensor, target: Target) -> dict[str, Any]:
        return scores_of(Ensemble(lambda: [samples], target), self.metric.ratio or [self.metric.name])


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
