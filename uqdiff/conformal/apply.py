"""Apply a calibration while a run is scored: the bounds of its pixels and regions, and how well they hold."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.conformal.calibration import Calibration, RegionFactors
from uqdiff.conformal.pixels import Coverage, Reconstruction, interval_score, own_factor
from uqdiff.conformal.regions import SMALL, Quantity, Reading, measured_contrast, measured_part, read_regions
from uqdiff.conformal.setup import (
    NOISE,
    measurement_statistics,
    mismatches,
    setup_of,
    shift,
    shift_statistics,
)
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.table import Scores
from uqdiff.observation import Physics
from uqdiff.regions import Array
from uqdiff.runs.manifest import Manifest
from uqdiff.runs.store import Store

log = logging.getLogger(__name__)

_USUAL_LEVEL = 0.9  # of a region's intervals, where there is no calibration
_OTHER_SCANNER = 3  # a noise level this many times beyond the calibration's range is refused


class Bounds:
    def __init__(self, store: Store, label: str, draws: int) -> None:
        self._store, self._calibration = store, _calibration(store, label, draws)
        self._coverage = self._calibration and Coverage(self._calibration, store.patients)
        self._level = self._calibration.level if self._calibration else _USUAL_LEVEL
        self._unlike: dict[str, list[str]] = {}

    def add(
        self, case: int, found: Reconstruction, truth: Array | None, draws: int, scores: Scores
    ) -> dict[str, Tensor]:
        """Add a case's figures to `scores`, and return its maps `lower` and `upper` if it has any."""
        if not (self._calibration and self._coverage):
            return {}
        misfit: Any = scores.get("misfit")
        physics = self._store.case_file.physics(case, self._store.manifest.task_settings)
        statistics = shift_statistics(found, misfit) | measurement_statistics(physics)
        if reasons := shift(statistics, self._calibration.traits):
            self._unlike[str(case)] = reasons
        half = self._coverage.add(self._store.patients[case], found, truth, draws)
        scores["calibrated_width"] = 2 * float(half.mean())
        if truth is not None:
            scores["calibrated_coverage"] = float((abs(truth - found.mean) <= half).mean())
            scores["calibrated_interval_score"] = interval_score(truth - found.mean, half, self._level)
        return {"lower": torch.from_numpy(found.mean - half), "upper": torch.from_numpy(found.mean + half)}

    def entry(self) -> dict[str, Any] | None:
        """Return the key `calibration` of the solver's entry in the summary."""
        if not (self._calibration and self._coverage):
            return None
        about = {"level": self._level, "guarantee": self._calibration.guarantee}
        about |= {"warning": self._warning(self._calibration), "unlike_cases": self._unlike}
        return about | self._coverage.result()

    def _warning(self, calibration: Calibration) -> str | None:
        if calibration.synthetic and not self._store.manifest.synthetic:
            return "The guarantee may not hold: these images are real, and the calibration's were synthetic."
        is_finer = calibration.setup["task"].get("finer", 1) > 1 and calibration.setup["task"].get("noise")
        if is_finer and calibration.grid_error is None and self._store.manifest.options.get("measurement"):
            return (
                "The guarantee may not hold: this calibration of release 0.2 did not record the noise level "
                "that its solver was given. Fit it again with `uqdiff calibrate RUN`."
            )
        if not self._unlike:
            return None
        case, reasons = next(iter(self._unlike.items()))
        return (
            f"The guarantee may not hold: {len(self._unlike)} of {self._store.cases} cases are unlike "
            f"those of the calibration. In case {case}, {reasons[0]}."
        )

    def regions(self, ensemble: Ensemble) -> list[dict[str, Any]]:
        """Return what one case adds to the key `regions` of that entry."""
        case, views, store = ensemble.target.case, ensemble.views, self._store
        found = Reconstruction(views.mean.numpy(), views.variance.numpy(), store.domain)
        threshold = store.region_settings.threshold
        readings = read_regions(store.regions(case.index), ensemble.draws(), case.truth, found, threshold)
        measured = measured_part(ensemble) if readings else None
        return [self._described(reading, ensemble, measured) for reading in readings]

    def _described(self, reading: Reading, ensemble: Ensemble, measured: Tensor | None) -> dict[str, Any]:
        region, case, rules = reading.region, ensemble.target.case.index, self._store.region_settings
        pixel, calibration = self._store.pixel_mm(case), self._calibration
        fitted = calibration.for_region(region.size, pixel) if calibration else RegionFactors(None, {})
        own = own_factor(self._level, ensemble.count)
        intervals = {name: _interval(name, one, fitted, own) for name, one in reading.quantities.items()}
        if area := intervals.get("area"):
            area |= {"low": max(area["low"], 0), "high": min(area["high"], region.size)}
        contrast, location = float(reading.contrasts.mean()), self._store.location(case)
        from_data = None if measured is None else measured_contrast(region, ensemble, measured)
        return {
            "case": case,
            "name": region.name,
            "pixels": region.size,
            "pixel_mm2": float(location.grid.spacing.prod()) if location else pixel and pixel**2,
            "diameter_mm": pixel and region.diameter(pixel),
            "inserted": region.inserted and asdict(region.inserted),
            "is_box": region.is_box,
            "is_small": region.size < SMALL,
            "unit": self._store.domain.unit,
            "level": self._level,
            "calibrated_on": fitted.fitted_on,
            "warning": fitted.warning,
            "mean": intervals["mean"],
            "area": area,
            "threshold": rules.threshold,
            "contrast": contrast,
            "measured_contrast": from_data,
            "supplied_contrast": None if from_data is None else contrast - from_data,
            "visible_contrast": rules.contrast,
            **_shown(reading.contrasts, rules.contrast),
        }


def _shown(contrasts: Array, least: float | None) -> dict[str, Any]:
    """Return the share of the draws that show a region, as brighter or as darker, whichever more do."""
    if least is None:
        return {"shown_share": None, "shown_as": None}
    shares = {"brighter": float(np.mean(contrasts >= least)), "darker": float(np.mean(contrasts <= -least))}
    side = max(shares, key=lambda side: shares[side])
    return {"shown_share": shares[side], "shown_as": side}


def _interval(name: str, quantity: Quantity, fitted: RegionFactors, own: float) -> dict[str, Any]:
    """Without `fitted` factors, the interval is the solver's own, of `own` standard deviations."""
    factors, unit = (-own, own), quantity.deviation
    if name in fitted.factors:
        factors, unit = fitted.factors[name], quantity.unit if fitted.is_by_size else quantity.scale
    low, high = (quantity.estimate + factor * unit for factor in factors)
    return {"estimate": quantity.estimate, "low": low, "high": high, "truth": quantity.truth}


def _calibration(store: Store, label: str, draws: int) -> Calibration | None:
    """Return the calibration that the run keeps for a solver, unless the run has since outgrown it."""
    if draws < 2 or not (stored := store.manifest.calibrations.get(label)):
        return None
    calibration = Calibration.from_json(stored, f"in {store.path}")
    cases = (store.case_file.physics(index, store.manifest.task_settings) for index in range(store.cases))
    reason = why_unsupported(calibration, store.manifest, [label], draws, cases)
    if calibration.threshold != store.region_settings.threshold:
        reason = reason or "It was fitted with another regions.threshold."
    if reason:
        log.warning(
            "%s has no calibrated intervals now. Its calibration no longer applies. %s", label, reason
        )
    return None if reason else calibration


def why_unsupported(
    calibration: Calibration, manifest: Manifest, labels: Sequence[str], draws: int, cases: Iterable[Physics]
) -> str | None:
    """Say why a calibration does not hold for these solvers on a run's `cases`, the difference first."""
    is_measurement, knows_noise = bool(manifest.options.get("measurement")), NOISE in calibration.traits
    setups = [calibration.setup, *(calibration.setup | {"task": task} for task in calibration.other_tasks)]
    for index, case in enumerate(cases):
        if case.geometry.held_out is not None:
            return "A part of these measurements is held out. Set task.held_out=0, with a new --out."
        for label in labels:
            found = setup_of(manifest, label, draws, case.geometry)
            if changes := min(
                (mismatches(one, found, is_measurement, knows_noise) for one in setups), key=len
            ):
                return f"{'. '.join(changes[:3])}." + f" That is in case {index}." * (index > 0)
        if reason := _other_noise(calibration, case, is_measurement):
            return reason
    own, listed = set(calibration.marks), manifest.case_list[: manifest.cases]
    if seen := [*dict.fromkeys(case.patient for case in listed if own.intersection(case.marks))]:
        return (
            f"It was fitted on {len(seen)} of these patients, such as {seen[0]}, and holds only for others."
        )
    return None


def _other_noise(calibration: Calibration, case: Physics, is_measurement: bool) -> str | None:
    if is_measurement and calibration.grid_error and not case.grid_error:
        return (
            f"The noise level lacks the calibration's grid error of {calibration.grid_error:.3g}, and "
            "the draws depend on that. Give --calibration with a new --out."
        )
    if (ends := calibration.traits.get(NOISE)) and case.noise:
        noise, (low, high) = measurement_statistics(case).get(NOISE, 0), ends
        if not low / _OTHER_SCANNER <= noise <= high * _OTHER_SCANNER:
            return f"The noise level is {noise:.3g} here, and {low:.3g} to {high:.3g} in the calibration."
    return None
