"""Give one solver's cases their calibrated bounds and their regions' readings, while the run is scored."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.intervals.calibration import Calibration
from uqdiff.intervals.checking import Check
from uqdiff.intervals.likeness import traits, unlike
from uqdiff.intervals.origins import measured_contrast, measured_part
from uqdiff.intervals.pixels import Reconstruction, own_factor
from uqdiff.intervals.regions import SMALL, Quantity, Reading, read_regions
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.table import Scores
from uqdiff.places import Array
from uqdiff.runs.calibrating import patients_of, stored_setup
from uqdiff.runs.store import Store

log = logging.getLogger(__name__)

_USUAL_LEVEL = 0.9  # of a region's intervals, where there is no calibration


class Bounds:
    def __init__(self, store: Store, label: str, draws: int) -> None:
        self._store, self._calibration = store, _calibration(store, label, draws)
        self._check = self._calibration and Check(self._calibration, store.patients)
        self._level = self._calibration.level if self._calibration else _USUAL_LEVEL
        self._regions: list[dict[str, Any]] = []
        self._unlike: dict[str, list[str]] = {}

    def add(self, ensemble: Ensemble, scores: Scores) -> dict[str, Tensor]:
        """Add this case's figures to `scores`, and return its maps `lower` and `upper` if it has any."""
        target, views = ensemble.target, ensemble.views
        found = Reconstruction(views.mean.numpy(), views.variance.numpy(), target.domain)
        self._regions += self._read_regions(ensemble, found)
        if not (self._calibration and self._check):
            return {}
        misfit: Any = scores.get("misfit")
        if reasons := unlike(traits(found, misfit), self._calibration.traits):
            self._unlike[str(target.case.index)] = reasons
        truth = None if target.truth is None else target.true_view.numpy()
        half = self._check.add(target.case.patient, found, truth, ensemble.count)
        scores["calibrated_width"] = 2 * float(half.mean())
        if truth is not None:
            scores["calibrated_coverage"] = float((abs(truth - found.mean) <= half).mean())
        return {"lower": torch.from_numpy(found.mean - half), "upper": torch.from_numpy(found.mean + half)}

    def entry(self) -> dict[str, Any]:
        """Return the keys `calibration` and `regions` of the solver's entry in the summary."""
        if not (self._calibration and self._check):
            return {"calibration": None, "regions": self._regions}
        about = {"level": self._level, "guarantee": self._calibration.guarantee}
        about |= {"warning": self._warning(self._calibration), "unlike_cases": self._unlike}
        return {"calibration": about | self._check.result(), "regions": self._regions}

    def _warning(self, calibration: Calibration) -> str | None:
        if calibration.synthetic and not self._store.manifest["synthetic"]:
            return "The guarantee may not hold: these images are real, and the calibration's were synthetic."
        if not self._unlike:
            return None
        case, reasons = next(iter(self._unlike.items()))
        return (
            f"The guarantee may not hold: {len(self._unlike)} of {self._store.cases} cases are unlike "
            f"those of the calibration. In case {case}, {reasons[0]}."
        )

    def _read_regions(self, ensemble: Ensemble, found: Reconstruction) -> list[dict[str, Any]]:
        case, threshold = ensemble.target.case, self._store.region_settings.threshold
        readings = read_regions(
            self._store.regions(case.index), ensemble.draws(), case.truth, found, threshold
        )
        measured = measured_part(ensemble) if readings else None
        return [self._described(reading, ensemble, measured) for reading in readings]

    def _described(self, reading: Reading, ensemble: Ensemble, measured: Tensor | None) -> dict[str, Any]:
        region, case, rules = reading.region, ensemble.target.case.index, self._store.region_settings
        kind, factors = self._calibration.region_factors(region.size) if self._calibration else (None, {})
        own = own_factor(self._level, ensemble.count)
        intervals = {name: _interval(one, factors.get(name), own) for name, one in reading.quantities.items()}
        if area := intervals.get("area"):
            area |= {"low": max(area["low"], 0), "high": min(area["high"], region.size)}
        contrast, location = float(reading.contrasts.mean()), self._store.location(case)
        from_data = None if measured is None else measured_contrast(region, ensemble, measured)
        return {
            "case": case,
            "name": region.name,
            "pixels": region.size,
            "pixel_mm2": location and float(location.grid.spacing.prod()),
            "is_small": region.size < SMALL,
            "unit": self._store.domain.unit,
            "level": self._level,
            "calibrated_on": kind,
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


def _interval(quantity: Quantity, factor: float | None, own: float) -> dict[str, Any]:
    """Without a calibrated `factor`, the interval is the solver's own, of `own` deviations."""
    estimate, half = quantity.estimate, factor * quantity.scale if factor else own * quantity.deviation
    return {"estimate": estimate, "low": estimate - half, "high": estimate + half, "truth": quantity.truth}


def _calibration(store: Store, label: str, draws: int) -> Calibration | None:
    """Return the calibration that the run keeps for a solver, unless the run has since outgrown it."""
    if draws < 2 or not (stored := store.manifest.get("calibrations", {}).get(label)):
        return None
    calibration = Calibration.from_json(stored, f"in {store.path}")
    reason = calibration.objection(stored_setup(store, label, draws), patients_of(store.case_list))
    if calibration.threshold != store.region_settings.threshold:
        reason = reason or "it was fitted with another regions.threshold"
    if reason:
        log.warning(
            "%s has no calibrated intervals now. Its calibration no longer applies: %s.", label, reason
        )
    return None if reason else calibration
