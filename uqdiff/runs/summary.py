"""From stored draws to `summary.json` and the maps, one chunk in memory at a time."""

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from uqdiff import __version__
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.pixels import LEVELS, expected_coverage
from uqdiff.metrics.prior_fit import case_ratios, prior_fit
from uqdiff.metrics.table import METRICS, Scores, mean_over
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict import with_unfit_prior
from uqdiff.metrics.yardsticks import ANALYTIC, analytic_scores, baseline_scores, singular_values, target_maps
from uqdiff.runs.manifest import task_settings
from uqdiff.runs.maps import write_maps
from uqdiff.runs.scoring import Scorer
from uqdiff.runs.store import SUMMARY, SUMMARY_FORMAT, Store
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import claimed, finite, is_whole_hdf5, new_hdf5, write_json
from uqdiff.support.progress import progress
from uqdiff.tasks.presets import load_task
from uqdiff.tasks.scanner import Scanner

log = logging.getLogger(__name__)

_CHAIN = ("converged", "r_hat", "effective_draws")


def summarise(
    store: Store, scanner: Scanner, more: Callable[[Ensemble], Scores] | None = None
) -> dict[str, Any]:
    """Score every solver that has at least two draws of each case, and write the results."""
    identity, manifest, domain = store.identity, store.manifest, store.domain
    scorers = [scorer for label in manifest["solvers"] if (scorer := Scorer(store, label, more)).draws >= 2]
    strengths, directions = scanner.acquisition.directions() or (None, None)
    baseline, analytic, ranges, ratios, chains, scales = [], [], [], [], [], []
    with ExitStack() as stack:
        labels = (None, *(scorer.label for scorer in scorers))
        files = {label: stack.enter_context(new_hdf5(store.maps_path(label))) for label in labels}
        for index in progress(range(store.cases), "Scoring", unit="case"):
            record = store.case_file.record(index, scanner)
            target = Target(record.case, domain, record.baseline, record.exact, directions, record.profile)
            ratios.append(case_ratios(target))
            if target.exact and math.isfinite(target.exact.effective_draws):
                chains.append({key: getattr(target.exact, key) for key in _CHAIN})
            baseline.append(baseline_scores(target))
            analytic.append(analytic_scores(target) | singular_values(target, strengths))
            ranges.append(target.data_range)
            scales.append(store.case_file.scale(index))
            write_maps(files[None], target_maps(target), index, store.cases, scales[-1])
            for scorer in scorers:
                write_maps(files[scorer.label], scorer.add(target), index, store.cases, scales[-1])

    from_prior = identity["task"]["truth"] == "prior" or domain.has_true_prior
    entries = {scorer.label: scorer.entry() for scorer in scorers}
    exact = None
    if target.exact:
        endless = {name: METRICS[name].pooled(analytic) for name in ANALYTIC}
        endless["coverage"] = expected_coverage(store.draws) if from_prior else None
        exact = {"analytic": endless, "sampler": entries.get("exact"), "chains": chains or None}
    observation, has_truth = target.case.observation, target.truth is not None
    summary = {
        "format": SUMMARY_FORMAT,
        "task": identity["task"]["name"],
        "synthetic": manifest["synthetic"],
        "cases": store.cases,
        "patients": len(set(store.patients)),
        "draws": store.draws,
        "seed": identity["seed"],
        "data": manifest["data"],
        "prior": manifest["prior"],
        "settings": {"task": identity["task"], "data": identity["data"], "shape": identity["shape"]},
        "data_range": ranges,
        "scale": scales,
        "device": manifest["device"],
        "singular_values": mean_over(analytic, "singular_values"),
        "coverage_levels": list(LEVELS),
        "baseline": {
            "name": scanner.acquisition.baseline_name(observation.operator)
            if observation
            else "least_squares",
            **{name: mean_over(baseline, name) for name in ("psnr", "ssim", "rmse", "box_psnr")},
            "per_case": baseline,
        },
        "solvers": {label: entry for label, entry in entries.items() if label in store.labels},
        "exact": exact,
        "version": __version__,
    }
    strict: dict[str, Any] = finite(summary)
    # The toy's truths are draws of its built-in prior, but not of a prior that a user brings.
    is_own_toy = domain.has_true_prior and manifest["prior"]["source"] == "built-in"
    fit = prior_fit(ratios, strict, (identity["task"]["truth"] == "prior" or is_own_toy) and has_truth)
    strict |= {"prior_fits": fit.fits, "prior_notice": fit.notice}
    if fit.fits is False:
        for entry in filter(None, [*strict["solvers"].values(), (strict["exact"] or {}).get("sampler")]):
            entry["verdict"] = with_unfit_prior(entry["verdict"], entry["matches_reference"])
    write_json(store.path / SUMMARY, strict)
    return strict


def current_summary(store: Store) -> dict[str, Any]:
    """Return the stored summary. If the run was interrupted, or a map file is not whole, score its draws."""
    held = {label: store.chunks(label).complete(store.draws) for label in store.manifest["solvers"]}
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
    if not store.manifest["command"] or store.identity["own_operator"]:
        raise UqdiffError(f"{store.path} is unfinished and needs your operator. Run its command again.")
    log.info("Scoring the draws in %s.", store.path)
    task = load_task(store.identity["task"]["name"], stored=task_settings(store.manifest))
    with claimed(store.path):
        return summarise(store, Scanner(task.acquisition, tuple(store.identity["shape"])))


def _with_total_passes(summary: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 stored the forward and the backward passes, but not their sum."""
    for entry in entries_of(summary).values():
        if entry["denoiser_calls"] is not None:
            entry.setdefault("network_passes", entry["denoiser_calls"] + entry["backward_passes"])
    return summary


def entries_of(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return the solvers' entries by label, and last the exact sampler's, even if it was not asked for."""
    if not (sampler := (summary["exact"] or {}).get("sampler")):
        return dict(summary["solvers"])
    others = {label: entry for label, entry in summary["solvers"].items() if label != "exact"}
    return others | {"exact": sampler}
