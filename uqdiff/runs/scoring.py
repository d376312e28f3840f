"""Score one solver's stored draws, and pool the cases into its entry in the summary."""

import logging
import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.intervals import intervals
from uqdiff.metrics.pixels import conformal, score_histogram
from uqdiff.metrics.ranks import rank_tests
from uqdiff.metrics.table import Scores, pooled_by, scores_of
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict import verdict
from uqdiff.rng import Purpose, stream
from uqdiff.runs.store import Store
from uqdiff.support.files import digest, finite

log = logging.getLogger(__name__)

_LISTED_FAILURES = 5


class Scorer:
    """Takes the cases one by one, in order, and keeps only their scores."""

    def __init__(self, store: Store, label: str) -> None:
        self.store, self.label, self._chunks = store, label, store.chunks(label)
        self.draws = self._chunks.complete(store.draws)
        self._fitting = set(sorted(set(store.patients), key=digest)[::2])  # the conformal scale's patients
        self._histograms: dict[bool, Any] = defaultdict(float)
        self._per_case: list[Scores] = []
        self._failed: list[str] = []

    def add(self, target: Target) -> dict[str, Tensor]:
        """Score the next case and return its maps. With fewer than two finite draws it has neither."""
        case = target.case
        ties = stream(self.store.identity["seed"], Purpose.RANK, case.index)
        ensemble = Ensemble(
            lambda: map(torch.from_numpy, self._chunks.samples(case.index, self.draws)), target, ties
        )
        self._failed += [f"case {case.index} draw {draw}" for draw in ensemble.failed]
        if ensemble.count < 2:
            self._per_case.append({})
            return {}
        self._per_case.append(scores_of(ensemble))
        if target.truth is not None:
            histogram = score_histogram(ensemble.views, target.true_view)
            self._histograms[case.patient in self._fitting] += histogram.double()
        return ensemble.maps()

    def entry(self, truths_from_prior: bool) -> dict[str, Any]:
        """Pool the cases. The entry has every metric of the table, and None where one does not apply."""
        cases = [scores for scores in self._per_case if scores]
        patients = [
            patient for patient, scores in zip(self.store.patients, self._per_case, strict=True) if scores
        ]
        self._warn(len(cases))
        entry: dict[str, Any] = {metric.name: None for metric in pooled_by("run") if metric.name != "verdict"}
        entry = self.store.manifest["solvers"][self.label] | entry | self._per_draw()
        entry |= {"draws": self.draws, "scored_cases": len(cases), "failed_draws": len(self._failed)}
        entry |= {metric.name: metric.pooled(cases) for metric in pooled_by("number", "curve")}
        entry["calibration_p"], entry["rank_tests"] = rank_tests(cases)
        if len(self._histograms) == 2:
            entry |= conformal(self._histograms[True], self._histograms[False])
        errors, total = (
            np.array([c.get(name, math.nan) for c in cases]) for name in ("variance_error", "exact_variance")
        )
        entry["variance_ratio_error"] = float(np.linalg.norm(errors) / total.sum()) if total.sum() else None
        entry["intervals"] = intervals(
            cases, patients, pooled_by("number"), stream(self.store.identity["seed"], Purpose.BOOTSTRAP)
        )
        strict: dict[str, Any] = finite(entry | {"per_case": self._per_case})
        return {"verdict": verdict(strict, len(set(patients)), truths_from_prior)} | strict

    def _per_draw(self) -> dict[str, Any]:
        """Return the time in total, and the other costs and the diagnostics as means per draw."""
        totals: dict[str, float] = defaultdict(float)
        counts: Counter[str] = Counter()
        for name, recorded in self._chunks.per_draw(self.draws):
            totals[name] += float(np.nansum(recorded))
            counts[name] += int(np.isfinite(recorded).sum())
        means = {name: total / counts[name] for name, total in totals.items() if counts[name]}
        whole = {name: round(means[name]) for name in ("denoiser_calls", "backward_passes") if name in means}
        return means | whole | {"seconds": totals.get("seconds")}

    def _warn(self, scored: int) -> None:
        if failed := self._failed:
            listed = ", ".join(failed[:_LISTED_FAILURES]) + (
                ", ..." if len(failed) > _LISTED_FAILURES else ""
            )
            count = f"{len(failed)} of {self.store.cases * self.draws} draws"
            message = "%s: %s diverged and are left out of its scores (%s). %d of %d cases could be scored."
            log.warning(message, self.label, count, listed, scored, self.store.cases)
