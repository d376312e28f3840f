"""From a run's stored draws to `summary.json` and the maps, with one chunk in memory at a time."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.conformal.apply import Bounds
from uqdiff.detection import LesionScores
from uqdiff.extra_scores import add_extras
from uqdiff.metrics.baselines import (
    ANALYTIC,
    analytic_scores,
    baseline_scores,
    pooled_baseline,
    singular_values,
    target_maps,
)
from uqdiff.metrics.context import Context, prior
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.extra import OTHER_KEYS
from uqdiff.metrics.pixels import LEVELS, conformal, expected_coverage, score_histogram
from uqdiff.metrics.ranks import rank_tests
from uqdiff.metrics.significance import intervals
from uqdiff.metrics.table import METRICS, Scores, mean_over, pooled_by, scores_of
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict.evidence import Evidence, evidence_of
from uqdiff.metrics.verdict.exchange import Exchange, exchange_of, judge_exchange
from uqdiff.metrics.verdict.judge import Judgement, judge
from uqdiff.metrics.verdict.prior_fit import case_ratios, prior_fit
from uqdiff.metrics.verdict.wording import verdict, with_unfit_prior
from uqdiff.rng import Purpose, stream
from uqdiff.runs.manifest import SUMMARY
from uqdiff.runs.record import Record
from uqdiff.runs.scans import unlike_training, what_was_done
from uqdiff.runs.store import SUMMARY_FORMAT, Store, entries_of, write_maps
from uqdiff.sampling import COSTS, renamed
from uqdiff.support import VERSION
from uqdiff.support.devices import true_float32
from uqdiff.support.errors import UqdiffError, choose
from uqdiff.support.files import claimed, digest, finite, is_whole_hdf5, new_hdf5, write_json
from uqdiff.support.progress import progress
from uqdiff.support.stamp import Stamp
from uqdiff.tasks.cases import CaseBuilder
from uqdiff.tasks.presets import load_task

log = logging.getLogger(__name__)

_CHAIN = ("converged", "r_hat", "effective_draws")
_LISTED_FAILURES = 5


def summarise(store: Store, builder: CaseBuilder, context: Context) -> dict[str, Any]:
    """Score every solver that has at least two draws of each case, and write the results."""
    manifest, domain = store.manifest, store.domain
    identity, truth_is_prior = manifest.identity, manifest.task_settings["truth"] == "prior"
    scorers = _scorers(store, builder, context)
    strengths, _ = builder.acquisition.directions() or (None, None)
    baseline, analytic, ranges, ratios, chains, scales, tv = [], [], [], [], [], [], []
    lesions = {name: LesionScores(store) for name in ("baseline", "tv", "truth") if manifest.has_lesions}
    with new_hdf5(store.maps_path(None)) as file, closing(_scored(store, builder, scorers, context)) as cases:
        for index, (record, target) in enumerate(cases):
            if target.tv is not None:
                tv.append(baseline_scores(target.tv, target) | {"weight": float(record.tv_weight or 0)})
            for name, scores in lesions.items():
                if (image := getattr(target, name)) is not None and target.truth is not None:
                    scores.add(index, [image[None]], target.truth)
            ratios.append(case_ratios(target))
            if target.exact and math.isfinite(target.exact.effective_draws):
                chains.append({key: getattr(target.exact, key) for key in _CHAIN})
            baseline.append(baseline_scores(target.baseline, target))
            analytic.append(analytic_scores(target) | singular_values(target, strengths))
            ranges.append(target.data_range)
            scales.append(store.case_file.scale(index))
            write_maps(file, target_maps(target), index, store.cases, scales[-1])

    from_prior = truth_is_prior or domain.has_true_prior
    entries = {scorer.label: scorer.stamp.result["entry"] for scorer in scorers}
    for scorer in scorers:
        for warning in scorer.stamp.result["warnings"]:
            log.warning("%s: %s", scorer.label, warning)
    exact = None
    if target.exact:
        endless = {name: METRICS[name].pooled(analytic) for name in ANALYTIC}
        endless["coverage"] = expected_coverage(store.draws) if from_prior else None
        exact = {"analytic": endless, "sampler": entries.get("exact"), "chains": chains or None}
    observation, has_truth = target.case.observation, target.truth is not None
    baseline_name = (
        builder.acquisition.baseline_name(observation.operator) if observation else "least_squares"
    )
    summary = {
        "format": SUMMARY_FORMAT,
        "task": manifest.task,
        "synthetic": manifest.synthetic,
        "cases": store.cases,
        "patients": len(set(store.patients)),
        "draws": store.draws,
        "seed": manifest.seed,
        "data": manifest.data,
        "prior": manifest.prior,
        "settings": {"task": identity["task"], "data": identity["data"], "shape": identity["shape"]},
        "data_range": ranges,
        "scale": scales,
        "device": manifest.device,
        "singular_values": mean_over(analytic, "singular_values"),
        "coverage_levels": list(LEVELS),
        "baseline": pooled_baseline(baseline_name, baseline),
        "tv": pooled_baseline("tv", tv) if len(tv) == store.cases else None,
        "lesion_baselines": {
            baseline_name if name == "baseline" else name: found
            for name, scores in lesions.items()
            if (found := scores.result())
        },
        "scan_notes": what_was_done(store),
        "scan_warnings": list(unlike_training(store)),
        "solvers": {label: entry for label, entry in entries.items() if label in store.labels},
        "exact": exact,
        "version": VERSION,
    }
    strict: dict[str, Any] = finite(summary)
    # The toy's truths are draws of its built-in prior, but not of a prior that a user brings.
    is_own_toy = domain.has_true_prior and (manifest.prior or {}).get("source") == "built-in"
    fit = prior_fit(ratios, strict, (truth_is_prior or is_own_toy) and has_truth)
    strict |= {"prior_fits": fit.fits, "prior_notice": fit.notice}
    if fit.fits is False:
        for entry in filter(None, [*strict["solvers"].values(), (strict["exact"] or {}).get("sampler")]):
            entry["verdict"] = with_unfit_prior(entry["verdict"], entry["matches_reference"])
    add_extras(store, strict, _earlier_summary(store), {})
    write_json(store.path / SUMMARY, strict)
    return strict


def score_share(store: Store, builder: CaseBuilder, context: Context, rank: int, processes: int) -> None:
    """Score this process's share of the solvers. `summarise` then finds their scores ready."""
    own = _scorers(store, builder, context)[rank::processes]
    if not all(scorer.stamp.holds for scorer in own):
        for _ in _scored(store, builder, own, context):
            pass


def _scorers(store: Store, builder: CaseBuilder, context: Context) -> list["Scorer"]:
    may_factorise = _may_factorise(store, builder)
    every = (Scorer(store, label, context, may_factorise) for label in store.manifest.solvers)
    return [scorer for scorer in every if scorer.draws >= 2]


def _scored(
    store: Store, builder: CaseBuilder, scorers: Sequence["Scorer"], context: Context
) -> Generator[tuple[Record, Target], None, None]:
    """Go through the cases, and yield each once it has been scored for the solvers whose scores are
    outdated."""
    outdated = [scorer for scorer in scorers if not scorer.stamp.holds]
    _, directions = builder.acquisition.directions() or (None, None)
    may_factorise = all(scorer.may_factorise for scorer in scorers)
    with ExitStack() as stack:
        stack.enter_context(true_float32())
        files = [stack.enter_context(new_hdf5(store.maps_path(scorer.label))) for scorer in outdated]
        for index in progress(range(store.cases), "Scoring", unit="case"):
            record = store.case_file.record(index, builder)
            target = Target(
                record.case, store.domain, record.baseline, record.exact, directions, record.profile
            )
            tv = record.tv if store.manifest.wants_tv else None
            target = replace(target, tv=tv, may_factorise=may_factorise, device=context.device)
            for scorer, file in zip(outdated, files, strict=True):
                write_maps(file, scorer.add(target), index, store.cases, store.case_file.scale(index))
            yield record, target
    for scorer in outdated:
        scorer.stamp.write(
            [store.maps_path(scorer.label)], {"entry": scorer.entry(), "warnings": scorer.warnings}
        )


def _earlier_summary(store: Store) -> dict[str, Any] | None:
    """Return the summary that is being replaced, unless there is none or it is damaged."""
    try:
        return store.summary()
    except UqdiffError:
        return None


def _may_factorise(store: Store, builder: CaseBuilder) -> bool:
    """Decide whether to compute the metrics that need the SVD, and say so if they are skipped."""
    manifest, observation = store.manifest, store.case_file.case(0, builder).observation
    if (said := manifest.options.get("svd")) is not None:
        return bool(said)
    is_matrix_free = all(entry["hyperparameters"].get("matrix_free") for entry in manifest.solvers.values())
    if (
        observation
        and (manifest.has_patch_prior or is_matrix_free)
        and observation.whitened.operator.svd_cost
    ):
        cure = "" if observation.whitened.operator.why_not_spectral else " --svd computes them."
        log.info(
            "Skipping the metrics that need the operator's SVD, such as the null-space variance.%s", cure
        )
        return False
    return True


def current_summary(store: Store) -> dict[str, Any]:
    """Return the stored summary. If the run was interrupted, or a map file is not whole, score its draws."""
    held = {label: store.chunks(label).complete(store.draws) for label in store.manifest.solvers}
    if not any(held[label] >= 2 for label in store.labels):
        raise UqdiffError(f"No solver has finished in {store.path}. Run its command again to resume.")
    if (store.path / SUMMARY).exists():
        summary = store.summary()
        scored = {label: entry["draws"] for label, entry in entries_of(summary).items()}
        whole = summary["cases"] == store.cases and all(
            is_whole_hdf5(store.maps_path(key)) for key in (None, *scored)
        )
        if whole and scored == {label: draws for label, draws in held.items() if draws >= 2}:
            return _with_total_passes(summary)
    if not store.manifest.command or store.manifest.identity["own_operator"]:
        raise UqdiffError(f"{store.path} is unfinished and needs your operator. Run its command again.")
    log.info("Scoring the draws in %s.", store.path)
    task = load_task(store.manifest.task, stored=store.manifest.task_settings)
    with claimed(store.path):
        return summarise(
            store, CaseBuilder(task.acquisition, store.manifest.shape), Context(store.manifest.options)
        )


def _with_total_passes(summary: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 stored the forward and the backward passes, but not their sum."""
    for entry in entries_of(summary).values():
        if entry["denoiser_calls"] is not None:
            entry.setdefault("network_passes", entry["denoiser_calls"] + entry["backward_passes"])
    return summary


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
        entry = entries_of(earlier).get(self.label) if (earlier := _earlier_summary(self.store)) else None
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


def chosen_solver(store: Store, given: str | None) -> tuple[str, dict[str, Any]]:
    """Return the label and the entry of the solver that is `given`. A run with one solver needs no choice."""
    summary = current_summary(store)
    if given is None and len(summary["solvers"]) > 1:
        raise UqdiffError(
            f"{store.path} holds several solvers. Give --solver one of {', '.join(summary['solvers'])}."
        )
    entries = entries_of(summary)
    label = next(iter(summary["solvers"])) if given is None else choose("solver", given, entries)
    return label, entries[label]
