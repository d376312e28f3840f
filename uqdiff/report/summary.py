"""From stored draws to `summary.json` and the maps, one chunk in memory at a time."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from uqdiff.experiment import Experiment
from uqdiff.files import atomic, write_json
from uqdiff.metrics.case import Reference, score_case
from uqdiff.store.run import SUMMARY, Store

log = logging.getLogger(__name__)

FORMAT = 1
# Every solver's entry has these keys, null where one does not apply.
FIGURES = (
    *("psnr_mean", "psnr_std", "psnr_max", "ssim_mean", "ssim_std", "ssim_max", "psnr_of_mean"),
    *("rmse", "rmse_of_mean", "pixel_variance", "coverage", "interval_width", "var_observed", "var_null"),
    *("box_psnr", "box_variance", "variance_ratio", "variance_map_error", "calibration_p"),
)
_LISTED_FAILURES = 5


def maps_path(store: Store, label: str) -> Path:
    return store.path / "maps" / f"{label}.h5"


def summarise(store: Store, experiment: Experiment) -> dict[str, Any]:
    """Score every solver that has at least two draws of each case, and write the results."""
    identity, manifest = store.identity, store.manifest
    baseline = [
        _reference(store, experiment, case).accuracy(torch.from_numpy(store.array("baseline", case))[None])
        for case in range(store.cases)
    ]
    per_case = [{name: float(value) for name, value in scores.items()} for scores in baseline]
    summary = {
        "format": FORMAT,
        "task": identity["task"]["name"],
        "synthetic": manifest["synthetic"],
        "cases": store.cases,
        "draws": store.draws,
        "seed": identity["seed"],
        "data": manifest["data"],
        "prior": manifest["prior"],
        "settings": {"task": identity["task"], "data": identity["data"], "shape": identity["shape"]},
        "baseline": {
            "name": experiment.modality.baseline_name,
            **_means(per_case, ("psnr", "ssim", "rmse", "box_psnr")),
            "per_case": per_case,
        },
        "solvers": {
            label: _score_solver(store, experiment, label, draws)
            for label in manifest["solvers"]
            if (draws := store.chunks(label).complete(store.draws)) >= 2
        },
    }
    strict: dict[str, Any] = _finite(summary)
    write_json(store.path / SUMMARY, strict)
    return strict


def _reference(store: Store, experiment: Experiment, case: int) -> Reference:
    operator = experiment.operator
    return Reference(
        truth=torch.from_numpy(store.array("truth", case)).double(),
        data_range=experiment.modality.data_range,
        boxes=store.boxes(case),
        spectral=None if operator.why_not_spectral else operator.spectral,
    )


def _score_solver(store: Store, experiment: Experiment, label: str, draws: int) -> dict[str, Any]:
    chunks, per_case, failed = store.chunks(label), [], []
    with atomic(maps_path(store, label)) as temporary, h5py.File(temporary, "w") as maps:
        for name in ("mean", "variance", "best"):
            maps.create_dataset(name, (store.cases, *store.identity["shape"]), np.float32, fillvalue=np.nan)
        for case in range(store.cases):
            score = score_case(
                map(torch.from_numpy, chunks.samples(case, draws)), _reference(store, experiment, case)
            )
            per_case.append(score.figures)
            failed += [f"case {case} draw {draw}" for draw in score.failed]
            for name, values in score.maps.items():
                maps[name][case] = values.numpy()
    scored = sum(map(bool, per_case))
    if failed:
        listed = ", ".join(failed[:_LISTED_FAILURES]) + (", ..." if len(failed) > _LISTED_FAILURES else "")
        log.warning(
            "%s: %d of %d draws diverged and are left out of its figures (%s). %d of %d cases could be scored.",
            *(label, len(failed), store.cases * draws, listed, scored, store.cases),
        )
    totals: dict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    for name, recorded in chunks.per_draw(draws):
        totals[name] += float(np.nansum(recorded))
        counts[name] += int(np.isfinite(recorded).sum())
    return {
        **store.manifest["solvers"][label],
        "draws": draws,
        "scored_cases": scored,
        "failed_draws": len(failed),
        **_means(per_case, FIGURES),
        **{name: total / counts[name] if counts[name] else None for name, total in totals.items()},
        "denoiser_calls": round(totals["denoiser_calls"] / counts["denoiser_calls"]),
        "seconds": totals["seconds"],
        "per_case": per_case,
    }


def _means(per_case: list[dict[str, float]], names: Iterable[str]) -> dict[str, float | None]:
    columns = {name: [case[name] for case in per_case if name in case] for name in names}
    return {name: sum(values) / len(values) if values else None for name, values in columns.items()}


def _finite(value: Any) -> Any:
    """`value` with None for what strict JSON cannot hold, such as the PSNR of a perfect image."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
