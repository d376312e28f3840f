"""Fit intervals on a stored run, and write them to a file."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqdiff.conformal.calibration import KIND, MARKED, MAX_BYTES, Calibration
from uqdiff.conformal.fit import fit_calibration
from uqdiff.conformal.risk import allowed_misses, bounds_of, patients_for_both_bounds, patients_needed
from uqdiff.options import CalibrateOptions
from uqdiff.reporting.figures.style import BASELINES
from uqdiff.reporting.table_formats import Column, Table, Value
from uqdiff.reporting.terminal import as_text
from uqdiff.runs.store import Store
from uqdiff.scoring import chosen_solver
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import write_json

log = logging.getLogger(__name__)

_OPENING_BYTES = 100  # hold the kind of file; a run's manifest has it further on
_FEW_MISSES = 0.25  # of the share that the level allows; below this the worst pixels set the factors


def run_calibration(options: CalibrateOptions) -> Path:
    store = Store(options.run)
    label, entry = chosen_solver(store, options.solver)
    out = options.out or store.path / f"calibration-{label}.json"
    if out.exists() and not (out.is_file() and _is_calibration(out)):
        raise UqdiffError(f"{out} exists and is not a calibration. Give --out a new .json file.")
    calibration = fit_calibration(store, label, entry, options.level)
    write_json(out, calibration.as_json())
    if store.manifest.command is None and store.patients == [f"case {i}" for i in range(store.cases)]:
        log.warning("Each case counts as a patient. If some share one, give `patients` to `uqdiff score`.")
    log.info("%s, K = %d: %s", label, entry["draws"], calibration.guarantee)
    _warn_of_few_patients(calibration, store.manifest.has_lesions)
    if calibration.size_groups:
        log.info("\n%s\n", as_text(_lesion_table(calibration, store)))
    else:
        log.info("%s", _about_regions(calibration))
    log.info("Use it with: --calibration %s", out)
    return out


def _is_calibration(path: Path) -> bool:
    """One that is damaged may be overwritten too."""
    return path.stat().st_size <= MAX_BYTES and f'"{KIND}"'.encode() in path.read_bytes()[:_OPENING_BYTES]


def _warn_of_few_patients(calibration: Calibration, has_lesions: bool) -> None:
    level, enough = calibration.level, patients_for_both_bounds(calibration.level)
    fewest = min(count for count in calibration.group_patients.values() if count >= patients_needed(level))
    if (misses := allowed_misses(level, fewest)) < _FEW_MISSES * (1 - level):
        log.warning(
            "With %d patients, the intervals must hold %.1f%% of their pixels to guarantee %g%% for new "
            "ones. So they are far wider than needed. Use more patients: %d or more are enough.",
            *(fewest, 100 * (1 - misses), 100 * level, enough),
        )
    if has_lesions and not calibration.size_groups:
        log.warning(
            "Fewer than %d patients had room for lesions, so no size is calibrated.", patients_needed(level)
        )
    elif has_lesions and calibration.size_groups[0].patients < enough:
        log.warning(
            "The lesions' intervals are symmetric, and so wider than needed. To fit the lower and the upper "
            "bound apart takes %d patients with lesions, and this run has %d.",
            *(enough, calibration.size_groups[0].patients),
        )


def _lesion_table(calibration: Calibration, store: Store) -> Table:
    """Set each size's interval beside the widths that the same method gives the baselines."""
    baselines = {k: found for k, found in store.summary()["lesion_baselines"].items() if k != "truth"}
    rows: list[list[Value]] = []
    for group in calibration.size_groups:
        low, high = group.offsets["mean"]
        others = [_width(found, group.diameter_mm, store, calibration.level) for found in baselines.values()]
        rows.append([f"{group.diameter_mm:g} mm", group.patients, low, high, high - low, *others])
    columns = [Column("lesion"), Column("patients", "d"), Column("low", "+z.0f"), Column("high", "+z.0f")]
    columns += [Column("width", ".0f"), *(Column(f"{BASELINES.get(k, k)}'s width", ".0f") for k in baselines)]
    caption = (
        "A lesion's interval runs from its reading + low to its reading + high, in HU. That holds the true "
        f"mean of at least {100 * calibration.level:g}% of lesions like the inserted ones."
    )
    return Table("", caption, columns, rows)


def _width(found: Mapping[str, Any], diameter_mm: float, store: Store, level: float) -> float | None:
    errors = defaultdict(list)
    for place in found["places"]:
        if place["diameter_mm"] == diameter_mm and place["hu"] is not None:
            errors[store.patients[place["case"]]].append(place["truth"] - place["estimate"])
    return (ends := bounds_of([*errors.values()], level)) and ends[1] - ends[0]


def _about_regions(calibration: Calibration) -> str:
    if MARKED in calibration.regions:
        return (
            "Regions are calibrated on the marked ones, so the same holds for regions that are marked alike."
        )
    return (
        "Too few patients have a marked region, so regions are calibrated on squares that stand in for "
        "lesions. That gives no guarantee for a real lesion. For lung lesions, calibrate on --task "
        "ct_lesions."
    )
