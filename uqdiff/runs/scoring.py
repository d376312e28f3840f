"""Score one solver's stored draws, and pool the cases into its entry in the summary."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.evidence import Evidence, evidence_of
from uqdiff.metrics.intervals import intervals
from uqdiff.metrics.judge import Judgement, judge
from uqdiff.metrics.pixels import conformal, score_histogram
from uqdiff.metrics.ranks import rank_tests
from uqdiff.metrics.table import Scores, pooled_by, scores_of
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict import verdict
from uqdiff.rng import Purpose, stream
from uqdiff.runs.bounds import Bounds
from uqdiff.runs.store import Store
from uqdiff.support.files import digest, finite

log = logging.getLogger(__name__)

_LISTED_FAILURES = 5


class Scorer:
    """Takes the cases one by one, in order, and keeps only their scores.

    `more` computes scores that need more than the stored run, such as the prior.
    """

    def __init__(self, store: Store, label: str, more: Callable[[Ensemble], Scores] | None = None) -> None:
        self.store, self.label, self._chunks, self._more = store, label, store.chunks(label), more
        self.draws = self._chunks.complete(store.draws)
        self._fitting = set(sorted(set(store.patients), key=digest)[::2])  # the conformal scale's patients
        self._histograms: dict[bool, Any] = defaultdict(float)
        self._per_case: list[Scores] = []
        self._evidence: dict[int, Evidence] = {}
        self._references = self._unconverged = 0
        self._failed: list[str] = []
        self._bounds = Bounds(store, label, self.draws)

    def add(self, target: Target) -> dict[str, Tensor]:
        """Score the next case and return its maps. With fewer than two finite draws it has neither."""
        case = target.case
        ties = stream(self.store.identity["seed"], Purpose.RANK, case.index)
        ensemble = Ensemble(
            lambda: map(torch.from_numpy, self._chunks.samples(case.index, self.draws)), target, ties
        )
        self._failed += [f"case {case.index} draw {draw}" for draw in ensemble.failed]
        self._references += target.exact is not None
        self._unconverged += target.exact is not None and not target.exact.converged
        if ensemble.count < 2:
            self._per_case.append({})
            return {}
        scores = scores_of(ensemble) | (self._more(ensemble) if self._more else {})
        if evidence := evidence_of(ensemble):
            self._evidence[case.index] = evidence
            scores["distance"] = judge({case.index: evidence}, len(ensemble.failed) / self.draws).distance
        self._per_case.append(scores)
        if ensemble.has_error:
            histogram = score_histogram(ensemble.views, target.true_view)
            self._histograms[case.patient in self._fitting] += histogram.double()
        return ensemble.maps() | self._bounds.add(ensemble, scores)

    def entry(self) -> dict[str, Any]:
        """Pool the cases. The entry has every metric of the table, and None where one does not apply."""
        cases = [scores for scores in self._per_case if scores]
        patients = [
            patient for patient, scores in zip(self.store.patients, self._per_case, strict=True) if scores
        ]
        entry: dict[str, Any] = {metric.name: None for metric in pooled_by("run") if metric.name != "verdict"}
        entry = self.store.manifest["solvers"][self.label] | entry | self._per_draw()
        entry |= {"draws": self.draws, "scored_cases": len(cases), "failed_draws": len(self._failed)}
        entry |= {metric.name: metric.pooled(cases) for metric in pooled_by("number", "rms", "curve")}
        entry["left_out"] = _left_out(cases)
        self._warn(len(cases), entry["left_out"])
        entry["calibration_p"], entry["rank_tests"] = rank_tests(cases)
        if len(self._histograms) == 2:
            entry |= conformal(self._histograms[True], self._histograms[False])
        errors, total = (np.array([c.get(k, 0) for c in cases]) for k in ("variance_error", "exact_variance"))
        entry["variance_ratio_error"] = float(np.linalg.norm(errors) / total.sum()) if total.sum() else None
        rng = stream(self.store.identity["seed"], Purpose.BOOTSTRAP)
        entry["intervals"] = intervals(cases, patients, pooled_by("number", "rms"), rng)
        judgement = self._judge(entry)
        strict: dict[str, Any] = finite(entry | self._bounds.entry() | {"per_case": self._per_case})
        return {"verdict": verdict(strict, len(set(patients)), judgement, self._unconverged)} | strict

    def _judge(self, entry: dict[str, Any]) -> Judgement | None:
        """Judge the draws against the reference, if there is one, and put the result in `entry`."""
        entry["checks"] = {}
        if not self._evidence:
            entry["matches_reference"] = False if self._references and not entry["scored_cases"] else None
            return None
        judgement = judge(self._evidence, len(self._failed) / (self.store.cases * self.draws))
        if self._unconverged:
            judgement = replace(judgement, can_match=False)
        entry |= {"matches_reference": judgement.matches, "distance": judgement.distance}
        entry["intervals"]["distance"] = judgement.interval
        entry["checks"] = {kind: asdict(check) for kind, check in judgement.worst().items()}
        return judgement

    def _per_draw(self) -> dict[str, Any]:
        """Return the time in total, and the other costs and the diagnostics as means per draw."""
        totals: dict[str, float] = defaultdict(float)
        counts: Counter[str] = Counter()
        for name, recorded in self._chunks.per_draw(self.draws):
            totals[name] += float(np.nansum(recorded))
            counts[name] += int(np.isfinite(recorded).sum())
        means = {name: total / counts[name] for name, total in totals.items() if counts[name]}
        whole: dict[str, int] = {
            name: round(means[name]) for name in ("denoiser_calls", "backward_passes") if name in means
        }
        whole |= {"network_passes": sum(whole.values())} if whole else {}
        return means | whole | {"seconds": totals.get("seconds")}

    def _warn(self, scored: int, left_out: dict[str, int]) -> None:
        if left_out:
            listed = ", ".join(f"{name} in {count}" for name, count in left_out.items())
            message = "%s: some of the %d cases have no finite value, and are left out of that mean (%s)."
            log.warning(message, self.label, scored, listed)
        if failed := self._failed:
            listed = ", ".join(failed[:_LISTED_FAILURES]) + (
                ", ..." if len(failed) > _LISTED_FAILURES else ""
            )
            count = f"{len(failed)} of {self.store.cases * self.draws} draws"
            message = "%s: %s diverged and are left out of its scores (%s). %d of %d cases could be scored."
            log.warning(message, self.label, count, listed, scored, self.store.cases)


def _left_out(cases: list[Scores]) -> dict[str, int]:
    """Count the cases that lack a finite value of a metric that others have, such as a blank image's PSNR."""
    counts = {}
    for metric in pooled_by("number", "rms"):
        values = [case[metric.name] for case in cases if metric.name in case]
        finite_values = int(np.isfinite(np.array(values, float)).sum())
        if 0 < finite_values < len(values):
            counts[metric.name] = len(values) - finite_values
    return counts
