"""Score one solver's stored draws, case by case, and pool them into its entry in the summary."""

import logging
from collections import Counter, defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.conformal.apply import Bounds
from uqdiff.detection import LesionScores
from uqdiff.metrics.context import Context, prior
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.extra import OTHER_KEYS
from uqdiff.metrics.pixels import conformal, score_histogram
from uqdiff.metrics.ranks import rank_tests
from uqdiff.metrics.significance import intervals
from uqdiff.metrics.table import METRICS, Scores, pooled_by, scores_of
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict.evidence import Evidence, evidence_of
from uqdiff.metrics.verdict.exchange import Exchange, exchange_of, judge_exchange
from uqdiff.metrics.verdict.judge import Judgement, judge
from uqdiff.metrics.verdict.wording import verdict
from uqdiff.rng import Purpose, stream
from uqdiff.runs.store import Store, entries_of
from uqdiff.sampling import COSTS, renamed
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest, finite
from uqdiff.support.stamp import Stamp

log = logging.getLogger(__name__)

_LISTED_FAILURES = 5


class Scorer:
    """Scores one solver. It takes the cases one by one, in order, and keeps only their scores."""

    def __init__(self, store: Store, label: str, context: Context, may_factorise: bool) -> None:
        self.store, self.label, self._chunks, self._context = store, label, store.chunks(label), context
        self.draws = self._chunks.complete(store.draws)
        self.may_factorise, self.warnings = may_factorise, list[str]()
        inputs = store.state(label), may_factorise, context.sampler is None
        self.stamp = Stamp(
            store.maps_path(label).parent, label, *inputs
        )  # it keeps the entry for the next time
        self._fitting = set(sorted(set(store.patients), key=digest)[::2])  # the conformal scale's patients
        self._histograms: dict[bool, Any] = defaultdict(float)
        self._per_case: list[Scores] = []
        self._evidence: dict[int, Evidence] = {}
        self._exchanges: list[Exchange] = []
        self._is_exchange = bool(store.manifest.task_settings.get("exchangeability"))
        self._references = self._unconverged = 0
        self._failed: list[str] = []
        self._bounds = Bounds(store, label, self.draws)
        self._lesions = LesionScores(store)
        self._kept = self._scores_that_needed_the_prior()

    def add(self, target: Target) -> dict[str, Tensor]:
        """Score the next case and return its maps. With fewer than two finite draws it has neither."""
        case = target.case
        ties = stream(self.store.manifest.seed, Purpose.RANK, case.index)
        ensemble = Ensemble(
            lambda: map(torch.from_numpy, self._chunks.samples(case.index, self.draws)), target, ties
        )
        self._failed += [f"case {case.index} draw {draw}" for draw in ensemble.failed]
        self._references += target.exact is not None
        self._unconverged += target.exact is not None and not target.exact.converged
        if ensemble.count < 2:
            self._per_case.append({})
            return {}
        scores = self._kept.get(case.index, {}) | scores_of(ensemble, context=self._context)
        if evidence := evidence_of(ensemble):
            self._evidence[case.index] = evidence
            scores["distance"] = judge({case.index: evidence}, len(ensemble.failed) / self.draws).distance
        if self._is_exchange:
            self._exchanges.append(exchange_of(ensemble))
        self._per_case.append(scores)
        if ensemble.has_error:
            histogram = score_histogram(ensemble.views.mean, ensemble.views.variance, target.true_view)
            self._histograms[case.patient in self._fitting] += histogram.double()
        maps = ensemble.maps() | self._bounds.add(ensemble, scores)
        if self.store.manifest.has_lesions and target.truth is not None:
            readings = [region for region in self._bounds.regions if region["case"] == case.index]
            self._lesions.add(case.index, ensemble.draws(), target.truth, readings)
        return maps

    def entry(self) -> dict[str, Any]:
        """Pool the cases. The entry has every metric of the table, and None where one does not apply."""
        cases = [scores for scores in self._per_case if scores]
        patients = [
            patient for patient, scores in zip(self.store.patients, self._per_case, strict=True) if scores
        ]
        entry: dict[str, Any] = {metric.name: None for metric in pooled_by("run") if metric.name != "verdict"}
        entry = self.store.manifest.solvers[self.label] | entry | self._per_draw()
        entry |= {"draws": self.draws, "scored_cases": len(cases), "failed_draws": len(self._failed)}
        entry |= {metric.name: metric.pooled(cases) for metric in pooled_by("number", "rms", "curve")}
        entry["left_out"] = _left_out(cases)
        self._warn(len(cases), entry["left_out"])
        entry["calibration_p"], entry["rank_tests"] = rank_tests(cases)
        if len(self._histograms) == 2:
            entry |= conformal(self._histograms[True], self._histograms[False])
        errors, total = (np.array([c.get(k, 0) for c in cases]) for k in ("variance_error", "exact_variance"))
        entry["variance_ratio_error"] = float(np.linalg.norm(errors) / total.sum()) if total.sum() else None
        rng = stream(self.store.manifest.seed, Purpose.BOOTSTRAP)
        entry["intervals"] = intervals(cases, patients, pooled_by("number", "rms"), rng)
        judgement, entry["lesions"] = self._judge(entry), self._lesions.result()
        strict: dict[str, Any] = finite(entry | self._bounds.entry() | {"per_case": self._per_case})
        return {"verdict": verdict(strict, len(set(patients)), judgement, self._unconverged)} | strict

    def _scores_that_needed_the_prior(self) -> dict[int, Scores]:
        """Without the prior they cannot be computed again, so they come from these draws' summary."""
        names = [
            name
            for name, metric in METRICS.items()
            if prior in metric.needs and metric.is_wanted(self._context)
        ]
        if self._context.sampler or not names:
            return {}
        entry = entries_of(earlier).get(self.label) if (earlier := earlier_summary(self.store)) else None
        cases = entry["per_case"] if entry and entry["draws"] == self.draws else []
        if len(cases) < self.store.cases:
            log.warning(
                "%s of %s needs the prior. Run evaluate --out %s.", names[0], self.label, self.store.path
            )
        return {
            index: {name: case[name] for name in names if name in case} for index, case in enumerate(cases)
        }

    def _judge(self, entry: dict[str, Any]) -> Judgement | None:
        """Judge the draws, if there is a reference or the exchangeability test, and fill in `entry`."""
        entry |= {"checks": {}, "variance_by_band": {}}
        if not (self._evidence or self._exchanges):
            is_judged = self._references or self._is_exchange
            entry["matches_reference"] = False if is_judged and not entry["scored_cases"] else None
            return None
        failed = len(self._failed) / (self.store.cases * self.draws)
        judgement = (
            judge_exchange(self._exchanges, failed) if self._exchanges else judge(self._evidence, failed)
        )
        entry["variance_by_band"] = {c.name: c.value for c in judgement.checks if c.kind in ("band", "null")}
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
        for name in means.keys() & {*METRICS, *OTHER_KEYS} - {*COSTS, "ess_mean", "ess_min"}:
            log.info(
                "%s: the summary has its own %s, so that diagnostic is %s.", self.label, name, renamed(name)
            )
            means[renamed(name)] = means.pop(name)
        whole: dict[str, int] = {
            name: round(means[name]) for name in ("denoiser_calls", "backward_passes") if name in means
        }
        whole |= {"network_passes": sum(whole.values())} if whole else {}
        return means | whole | {"seconds": totals.get("seconds")}

    def _warn(self, scored: int, left_out: dict[str, int]) -> None:
        if left_out:
            listed = ", ".join(f"{name} in {count}" for name, count in left_out.items())
            self.warnings.append(
                f"some of the {scored} cases have no finite value, and are left out of that mean ({listed})."
            )
        if failed := self._failed:
            listed = ", ".join(failed[:_LISTED_FAILURES]) + (
                ", ..." if len(failed) > _LISTED_FAILURES else ""
            )
            count = f"{len(failed)} of {self.store.cases * self.draws} draws"
            self.warnings.append(
                f"{count} diverged and are left out of its scores ({listed}). {scored} of "
                f"{self.store.cases} cases could be scored."
            )


def _left_out(cases: list[Scores]) -> dict[str, int]:
    """Count the cases that lack a finite value of a metric that others have, such as a blank image's PSNR."""
    counts = {}
    for metric in pooled_by("number", "rms"):
        values = [case[metric.name] for case in cases if metric.name in case]
        finite_values = int(np.isfinite(np.array(values, float)).sum())
        if 0 < finite_values < len(values):
            counts[metric.name] = len(values) - finite_values
    return counts


def earlier_summary(store: Store) -> dict[str, Any] | None:
    """Return the summary that is being replaced, unless there is none or it is damaged."""
    try:
        return store.summary()
    except UqdiffError:
        return None
