"""What `--calibration` and `--roi` add to the manifest of `evaluate` or `score`, once they are checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uqdiff.datamodules.formats.region_files import read_regions_file
from uqdiff.intervals.calibration import Calibration, read_calibration
from uqdiff.intervals.regions import RegionSettings
from uqdiff.observation import Geometry
from uqdiff.places import Location
from uqdiff.runs.calibrating import patients_of, setup_of
from uqdiff.runs.identity import Identity
from uqdiff.runs.manifest import Manifest, is_run, read_manifest
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import build


@dataclass(frozen=True)
class ErrorBars:
    """The options as the user gave them. What is left out stays as the run has it."""

    calibration: Path | None = None
    roi: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # `regions.*`

    def entries(self, out: Path, identity: Identity, request: Manifest, geometry: Geometry) -> Manifest:
        """Return the manifest's new entries for the run in `out`. `geometry` is that of its first case."""
        stored, entries = read_manifest(out) if is_run(out) else {}, dict[str, Any]()
        cases, rules = request["case_list"][: request["cases"]], dict(self.settings)
        build(RegionSettings, rules, "regions.")
        if self.calibration:
            calibration = read_calibration(self.calibration)
            labels = self._calibrated(calibration, identity, request, geometry)
            entries["calibrations"] = stored.get("calibrations", {}) | dict.fromkeys(
                labels, calibration.as_json()
            )
            if rules.setdefault("threshold", calibration.threshold) != calibration.threshold:
                raise UqdiffError(
                    f"{self.calibration} was fitted with regions.threshold = {calibration.threshold}. "
                    "Leave that setting out."
                )
        if self.roi:
            regions = read_regions_file(self.roi, identity.settings["shape"][1:], _locations(cases))
            entries["roi"] = [[region.as_json() for region in own] for own in regions]
        return entries | ({"region_settings": stored.get("region_settings", {}) | rules} if rules else {})

    def _calibrated(
        self, calibration: Calibration, identity: Identity, request: Manifest, geometry: Geometry
    ) -> list[str]:
        """Return the solvers that it is applied to, which must be all that were asked for."""
        if geometry.held_out is not None:
            raise UqdiffError(
                f"{self.calibration} is for whole measurements, and a part of these is held out. "
                "Set task.held_out=0, with a new --out."
            )
        patients = patients_of(request["case_list"][: request["cases"]])
        labels: list[str] = request["asked"]
        for label in labels:
            setup = setup_of(identity.settings, identity.solvers[label], request["draws"], geometry)
            if reason := calibration.objection(setup, patients):
                raise UqdiffError(f"The calibration {self.calibration} does not apply to {label}: {reason}.")
        return labels


def _locations(cases: Sequence[Mapping[str, Any]]) -> list[Location | None]:
    return [Location.from_json(case["location"]) if "location" in case else None for case in cases]
