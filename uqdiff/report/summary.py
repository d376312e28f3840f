"""From stored draws to `summary.json` and the maps, one chunk in memory at a time."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from uqdiff import __version__
from uqdiff.experiment import Experiment
from uqdiff.files import finite, new_hdf5, write_json
from uqdiff.metrics.pixels import LEVELS, expected_coverage
from uqdiff.metrics.pooling import pooled
from uqdiff.progress import progress
from uqdiff.report.entry import Scorer
from uqdiff.report.references import analytic_figures, baseline_figures, load_reference, reference_maps
from uqdiff.store.run import FORMAT, SUMMARY, Store

_ANALYTIC = (
    *("pixel_variance", "interval_width", "psnr_of_mean", "rmse_of_mean"),
    *("var_observed", "var_null", "null_over_observed", "variance_by_direction"),
)


def maps_path(store: Store, label: str | None) -> Path:
    """A solver's maps; for None, those of the truth, the baseline and the exact posterior."""
    return store.path / "reference_maps.h5" if label is None else store.path / "maps" / f"{label}.h5"


def summarise(store: Store, experiment: Experiment) -> dict[str, Any]:
    """Score every solver that has at least two draws of each case, and write the results."""
    identity, manifest = store.identity, store.manifest
    scorers = [scorer for label in manifest["solvers"] if (scorer := Scorer(store, label)).draws >= 2]
    baseline, analytic, ranges = [], [], []
    with ExitStack() as stack:
        files = {
            label: stack.enter_context(new_hdf5(maps_path(store, label)))
            for label in (None, *(scorer.label for scorer in scorers))
        }
        for case in progress(range(store.cases), "Scoring", unit="case"):
            reference = load_reference(store, experiment, case)
            baseline.append(baseline_figures(reference))
            ranges.append(reference.data_range)
            analytic.append(analytic_figures(reference, experiment))
            _write_maps(files[None], reference_maps(reference), case, store.cases)
            for scorer in scorers:
                _write_maps(files[scorer.label], scorer.add(case, reference).maps, case, store.cases)

    from_prior = identity["task"]["truth"] == "prior" or identity["task"]["modality"] == "toy"
    entries = {scorer.label: scorer.entry(from_prior) for scorer in scorers}
    exact = None
    if "var_observed" in analytic[0]:
        figures = {name: pooled(analytic, name) for name in _ANALYTIC}
        figures["coverage"] = expected_coverage(store.draws) if from_prior else None
        exact = {"analytic": figures, "sampler": entries.get("exact")}
    summary = {
        "format": FORMAT,
        "task": identity["task"]["name"],
        "synthetic": manifest["synthetic"],
        "cases": store.cases,
        "patients": len({case["patient"] for case in manifest["case_list"]}),
        "draws": store.draws,
        "seed": identity["seed"],
        "data": manifest["data"],
        "prior": manifest["prior"],
        "settings": {"task": identity["task"], "data": identity["data"], "shape": identity["shape"]},
        "data_range": ranges,
        "singular_values": pooled(analytic, "singular_values"),
        "coverage_levels": list(LEVELS),
        "baseline": {
            "name": experiment.modality.baseline_name,
            **{name: pooled(baseline, name) for name in ("psnr", "ssim", "rmse", "box_psnr")},
            "per_case": baseline,
        },
        "solvers": {label: entry for label, entry in entries.items() if label in store.labels},
        "exact": exact,
        "version": __version__,
    }
    strict: dict[str, Any] = finite(summary)
    write_json(store.path / SUMMARY, strict)
    return strict


def rows(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The solvers, and last the exact sampler, whether or not it was asked for."""
    if not (sampler := (summary["exact"] or {}).get("sampler")):
        return dict(summary["solvers"])
    return {label: entry for label, entry in summary["solvers"].items() if label != "exact"} | {
        "exact": sampler
    }


def _write_maps(file: Any, maps: Mapping[str, Tensor], case: int, cases: int) -> None:
    for name, values in maps.items():
        if name not in file:
            file.create_dataset(name, (cases, *values.shape), np.float32, fillvalue=np.nan)
        file[name][case] = values.numpy()
