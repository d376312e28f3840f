"""Put what `--calibration` and `--roi` give into a run's manifest, once it has been checked."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqdiff.conformal.calibration import read_calibration
from uqdiff.conformal.fit import setup_of
from uqdiff.datamodules.formats.region_files import read_regions_file
from uqdiff.observation import Geometry
from uqdiff.options import WithErrorBars
from uqdiff.regions import Location, RegionSettings
from uqdiff.runs.manifest import Json, Manifest
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import build

log = logging.getLogger(__name__)


def with_error_bars(
    manifest: Manifest,
    earlier: Manifest,
    options: WithErrorBars,
    settings: Mapping[str, Any],
    geometry: Geometry,
) -> Manifest:
    """Add the calibrations, the regions and the `regions.*` settings. What is left out stays as in `earlier`.

    `geometry` is that of the first case.
    """
    rules, calibrations = dict(settings), dict(earlier.calibrations)
    build(RegionSettings, rules, "regions.")
    if path := options.calibration:
        calibration = read_calibration(path)
        if geometry.held_out is not None:
            raise UqdiffError(
                f"{path} is for whole measurements, and a part of these is held out. "
                "Set task.held_out=0, with a new --out."
            )
        for label in manifest.asked:
            setup = setup_of(manifest, label, manifest.draws, geometry)
            if reason := calibration.why_unsupported(setup, manifest.case_list[: manifest.cases]):
                raise UqdiffError(f"The calibration {path} does not apply to {label}: {reason}.")
            calibrations[label] = calibration.as_json()
        if rules.setdefault("threshold", calibration.threshold) != calibration.threshold:
            raise UqdiffError(
                f"{path} was fitted with regions.threshold = {calibration.threshold}. Leave that setting out."
            )
    roi = _read_roi(options.roi, manifest) if options.roi else _kept_roi(earlier, manifest)
    return replace(
        manifest, calibrations=calibrations, roi=roi, region_settings=earlier.region_settings | rules
    )


def _read_roi(path: Path, manifest: Manifest) -> list[list[Json]]:
    locations = [Location.from_json(case.location) for case in manifest.case_list[: manifest.cases]]
    return [
        [region.as_json() for region in own] for own in read_regions_file(path, manifest.shape[1:], locations)
    ]


def _kept_roi(earlier: Manifest, manifest: Manifest) -> list[list[Json]]:
    """New cases get their regions from the run's file, if that still gives the old cases theirs."""
    if not 0 < (known := len(earlier.roi)) < manifest.cases:
        return earlier.roi
    with suppress(UqdiffError):
        if (path := earlier.options.get("roi")) and (roi := _read_roi(Path(path), manifest))[
            :known
        ] == earlier.roi:
            return roi
    log.warning(
        "From case %d on there are no regions, since the run's --roi file has moved, has changed or does not "
        "cover those cases. Give --roi again.",
        known,
    )
    return earlier.roi
