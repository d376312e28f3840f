"""Apply a calibration while a run is scored: the bounds of its pixels and regions, and how well they hold."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqdiff.conformal.calibration import Calibration
from uqdiff.conformal.fit import stored_setup
from uqdiff.conformal.pixels import Reconstruction, own_factor
from uqdiff.conformal.regions import SMALL, Quantity, Reading, measured_contrast, measured_part, read_regions
from uqdiff.conformal.risk import STEPS, least_step, shares_by_step
from uqdiff.conformal.shift import shift, shift_statistics
from uqdiff.metrics.ensemble import Ensemble
from uqdiff.metrics.table import Scores
from uqdiff.regions import Array
from uqdiff.runs.store import Store

log = logging.getLogger(__name__)

_USUAL_LEVEL = 0.9  # of a region's intervals, where there is no calibration
ALL = "all"


class Bounds:
    def __init__(self, store: Store, label: str, draws: int) -> None:
        self._store, self._calibration = store, _calibration(store, label, draws)
        self._coverage = self._calibration and Coverage(self._calibration, store.patients)
        self._level = self._calibration.level if self._calibration else _USUAL_LEVEL
        self._regions: list[dict[str, Any]] = []
        self._unlike: dict[str, list[str]] = {}

    def add(self, ensemble: Ensemble, scores: Scores) -> dict[str, Tensor]:
        """Add this case's figures to `scores`, and return its maps `lower` and `upper` if it has any."""
        target, views = ensemble.target, ensemble.views
        found = Reconstruction(views.mean.numpy(), views.variance.numpy(), target.domain)
        self._regions += self._read_regions(ensemble, found)
        if not (self._calibration and self._coverage):
            return {}
        misfit: Any = scores.get("misfit")
        if reasons := shift(shift_statistics(found, misfit), self._calibration.traits):
            self._unlike[str(target.case.index)] = reasons
        truth = None if target.truth is None else target.true_view.numpy()
        half = self._coverage.add(target.case.patient, found, truth, ensemble.count)
        scores["calibrated_width"] = 2 * float(half.mean())
        if truth is not None:
            scores["calibrated_coverage"] = float((abs(truth - found.mean) <= half).mean())
        return {"lower": torch.from_numpy(found.mean - half), "upper": torch.from_numpy(found.mean + half)}

    def entry(self) -> dict[str, Any]:
        """Return the keys `calibration` and `regions` of the solver's entry in the summary."""
        if not (self._calibration and self._coverage):
            return {"calibration": None, "regions": self._regions}
        about = {"level": self._level, "guarantee": self._calibration.guarantee}
        about |= {"warning": self._warning(self._calibration), "unlike_cases": self._unlike}
        return {"calibration": about | self._coverage.result(), "regions": self._regions}

    def _warning(self, calibration: Calibration) -> str | None:
        if calibration.synthetic and not self._store.manifest.synthetic:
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
    if draws < 2 or not (stored := store.manifest.calibrations.get(label)):
        return None
    calibration = Calibration.from_json(stored, f"in {store.path}")
    reason = calibration.why_unsupported(stored_setup(store, label, draws), store.case_list)
    if calibration.threshold != store.region_settings.threshold:
        reason = reason or "it was fitted with another regions.threshold"
    if reason:
        log.warning(
            "%s has no calibrated intervals now. Its calibration no longer applies: %s.", label, reason
        )
    return None if reason else calibration


class Coverage:
    """Pools as the guarantee does: over each patient's pixels first, and then over the patients."""

    def __init__(self, calibration: Calibration, patients: Sequence[str]) -> None:
        self._calibration, self._cases = calibration, Counter(patients)
        self._sums: dict[str, dict[str, Array]] = defaultdict(dict)  # by group and patient
        self._errors, self._has_truth = np.zeros(len(STEPS) + 1), False

    def add(self, patient: str, found: Reconstruction, truth: Array | None, draws: int) -> Array:
        """Note a case, and return the half-width [C, H, W] of its intervals. `truth` is the true view."""
        half = found.half_width(self._calibration.factors)
        own_half = own_factor(self._calibration.level, draws) * np.sqrt(found.variance)
        error = np.full_like(half, np.inf) if truth is None else abs(truth - found.mean)
        by_pixel = np.stack([np.ones_like(half), error <= own_half, error <= half, 2 * own_half, 2 * half])
        for group, mask in ({ALL: np.ones_like(half, bool)} | found.groups).items():
            if mask.any():
                self._sums[group][patient] = self._sums[group].get(patient, 0) + by_pixel[:, mask].sum(1)
        if truth is not None:
            self._errors, self._has_truth = self._errors + shares_by_step(error) / self._cases[patient], True
        return half

    def result(self) -> dict[str, Any]:
        """Widths are in the data's units. `constant_width` is the one width that covers as much overall."""
        groups: dict[str, dict[str, Any]] = {}
        for group in (ALL, *self._calibration.factors):
            if by_patient := self._sums.get(group):
                means = np.mean([sums[1:] / sums[0] for sums in by_patient.values()], axis=0).tolist()
                before, after = means[:2] if self._has_truth else (None, None)
                groups[group] = {"patients": len(by_patient), "coverage_before": before, "coverage": after}
                groups[group] |= {"width_before": means[2], "width": means[3]}
        half = None
        if self._has_truth:
            half = least_step(self._errors / self._errors.sum(), groups[ALL]["coverage"])
        return {"groups": groups, "constant_width": half and 2 * half}
