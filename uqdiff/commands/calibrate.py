"""Fit intervals on a stored run, and write them to a file."""

import logging
from pathlib import Path

from uqdiff.conformal.calibration import MARKED, Calibration, read_calibration
from uqdiff.conformal.fit import fit_calibration
from uqdiff.options import CalibrateOptions
from uqdiff.runs.store import Store
from uqdiff.scoring import chosen_solver
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import write_json

log = logging.getLogger(__name__)


def run_calibration(options: CalibrateOptions) -> Path:
    store = Store(options.run)
    label, entry = chosen_solver(store, options.solver)
    out = options.out or store.path / f"calibration-{label}.json"
    if out.exists() and not _is_calibration(out):
        raise UqdiffError(f"{out} exists and is not a calibration. Give --out a new .json file.")
    calibration = fit_calibration(store, label, entry, options.level)
    write_json(out, calibration.as_json())
    if store.manifest.command is None and store.patients == [f"case {i}" for i in range(store.cases)]:
        log.warning("Each case counts as a patient. If some share one, give `patients` to `uqdiff score`.")
    log.info("%s, K = %d: %s", label, entry["draws"], calibration.guarantee)
    log.info("%s\nUse it with: --calibration %s", _about_regions(calibration), out)
    return out


def _is_calibration(path: Path) -> bool:
    try:
        read_calibration(path)
    except UqdiffError:
        return False
    return True


def _about_regions(calibration: Calibration) -> str:
    if MARKED in calibration.regions:
        return (
            "Regions are calibrated on the marked ones, so the same holds for regions that are marked alike."
        )
    return (
        "Too few patients have a marked region, so regions are calibrated on squares that stand in for "
        "lesions. That gives no guarantee for a real lesion."
    )
