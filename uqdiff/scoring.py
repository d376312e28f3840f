"""From a run's stored draws to `summary.json` and the maps, one case at a time."""

import logging
import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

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
from uqdiff.metrics.context import Context
from uqdiff.metrics.pixels import LEVELS, expected_coverage
from uqdiff.metrics.table import METRICS, mean_over
from uqdiff.metrics.target import Target
from uqdiff.metrics.verdict.prior_fit import case_ratios, prior_fit
from uqdiff.metrics.verdict.wording import with_unfit_prior
from uqdiff.runs.manifest import SUMMARY
from uqdiff.runs.record import Record
from uqdiff.runs.scans import unlike_training, what_was_done
from uqdiff.runs.store import SUMMARY_FORMAT, Store, entries_of, write_maps
from uqdiff.scorer import Scorer, earlier_summary
from uqdiff.support import VERSION
from uqdiff.support.devices import true_float32
from uqdiff.support.errors import UqdiffError, choose
from uqdiff.support.files import claimed, finite, is_whole_hdf5, new_hdf5, write_json
from uqdiff.support.progress import progress
from uqdiff.tasks.cases import CaseBuilder
from uqdiff.tasks.presets import load_task

log = logging.getLogger(__name__)

_CHAIN = ("converged", "r_hat", "effective_draws")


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
    add_extras(store, strict, earlier_summary(store), {})
    write_json(store.path / SUMMARY, strict)
    return strict


def score_share(store: Store, builder: CaseBuilder, context: Context, rank: int, processes: int) -> None:
    """Score this process's share of the solvers. `summarise` then finds their scores ready."""
    own = _scorers(store, builder, context)[rank::processes]
    if not all(scorer.stamp.holds for scorer in own):
        for _ in _scored(store, builder, own, context):
            pass


def _scorers(store: Store, builder: CaseBuilder, context: Context) -> list[Scorer]:
    may_factorise = _may_factorise(store, builder)
    every = (Scorer(store, label, context, may_factorise) for label in store.manifest.solvers)
    return [scorer for scorer in every if scorer.draws >= 2]


def _scored(
    store: Store, builder: CaseBuilder, scorers: Sequence[Scorer], context: Context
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
