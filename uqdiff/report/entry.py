"""One solver's entry in the summary."""

import logging
import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch

from uqdiff.files import digest, finite
from uqdiff.metrics.case import CaseScore, score_case
from uqdiff.metrics.pixels import conformal
from uqdiff.metrics.pooling import intervals, pooled
from uqdiff.metrics.ranks import rank_tests
from uqdiff.metrics.reference import Figures, Reference
from uqdiff.metrics.verdict import verdict
from uqdiff.rng import Purpose, stream
from uqdiff.store.run import Store

log = logging.getLogger(__name__)

# Every entry has these keys, null where one does not apply. Those of the first group come with intervals.
POOLED = (
    *("psnr_mean", "psnr_std", "psnr_max", "ssim_mean", "ssim_std", "ssim_max", "psnr_of_mean"),
    *("rmse", "rmse_of_mean", "pixel_variance", "coverage", "interval_width"),
    *("var_observed", "var_null", "null_over_observed", "variance_ratio", "variance_map_error", "mean_error"),
    *("spread_over_error", "crps", "ause", "held_out_ratio"),
    *("box_psnr", "box_variance", "box_coverage", "box_spread_over_error"),
    *("outside_variance", "outside_coverage", "outside_spread_over_error"),
)
NUMBERS = (
    *POOLED,
    *("calibration_p", "conformal_scale", "conformal_coverage", "ess_mean", "ess_min"),
    *("draws", "scored_cases", "failed_draws", "denoiser_calls", "backward_passes", "seconds"),
)
_CURVES = ("variance_by_direction", "coverage_curve", "coverage_curve_expected")
_LISTED_FAILURES = 5


class Scorer:
    """Takes the cases one by one, in order, and keeps only their figures."""

    def __init__(self, store: Store, label: str) -> None:
        self.store, self.label, self._chunks = store, label, store.chunks(label)
        self.draws = self._chunks.complete(store.draws)
        self._patients = [case["patient"] for case in store.manifest["case_list"]]
        self._fitting = set(sorted(set(self._patients), key=digest)[::2])  # the conformal scale's patients
        self._histograms: dict[bool, Any] = defaultdict(float)
        self._per_case: list[Figures] = []
        self._failed: list[str] = []

    def add(self, case: int, reference: Reference) -> CaseScore:
        ties = stream(self.store.identity["seed"], Purpose.RANK, case)
        score = score_case(
            lambda: map(torch.from_numpy, self._chunks.samples(case, self.draws)), reference, ties
        )
        self._per_case.append(score.figures)
        self._failed += [f"case {case} draw {draw}" for draw in score.failed]
        if score.histogram is not None:
            self._histograms[self._patients[case] in self._fitting] += score.histogram.double()
        return score

    def entry(self, truths_from_prior: bool) -> dict[str, Any]:
        cases = [figures for figures in self._per_case if figures]
        patients = [
            patient for patient, figures in zip(self._patients, self._per_case, strict=True) if figures
        ]
        self._warn(len(cases))
        entry = self.store.manifest["solvers"][self.label] | dict.fromkeys(NUMBERS) | self._per_draw()
        entry |= {"draws": self.draws, "scored_cases": len(cases), "failed_draws": len(self._failed)}
        entry |= {name: pooled(cases, name) for name in (*POOLED, *_CURVES)}
        entry["calibration_p"], entry["rank_tests"] = rank_tests(cases)
        if len(self._histograms) == 2:
            entry |= conformal(self._histograms[True], self._histograms[False])
        errors, total = (
            np.array([c.get(name, math.nan) for c in cases]) for name in ("variance_error", "exact_variance")
        )
        entry["variance_ratio_error"] = float(np.linalg.norm(errors) / total.sum()) if total.sum() else None
        entry["intervals"] = intervals(
            cases, patients, POOLED, stream(self.store.identity["seed"], Purpose.BOOTSTRAP)
        )
        strict: dict[str, Any] = finite(entry | {"per_case": self._per_case})
        return {"verdict": verdict(strict, len(set(patients)), truths_from_prior)} | strict

    def _per_draw(self) -> dict[str, Any]:
        """Time in total; costs and diagnostics per draw."""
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
            message = "%s: %s diverged and are left out of its figures (%s). %d of %d cases could be scored."
            log.warning(message, self.label, count, listed, scored, self.store.cases)
