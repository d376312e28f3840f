"""The files of a run, for the package's own use."""

from pathlib import Path
from typing import Any

from uqdiff.domains import Domain, domain_class
from uqdiff.intervals.regions import RegionSettings
from uqdiff.observation import Box
from uqdiff.places import Location, Region
from uqdiff.runs.chunks import ChunkFolder
from uqdiff.runs.manifest import MANIFEST, read_manifest
from uqdiff.runs.record import CaseFile
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest, read_versioned, write_json

SUMMARY, SUMMARY_FORMAT = "summary.json", 1


class Store:
    """A run may hold more cases and draws than the `cases` and `draws` that its latest command asked for."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, read_manifest(path)
        self.identity: dict[str, Any] = self.manifest["identity"]
        self.cases: int = self.manifest["cases"]
        self.draws: int = self.manifest["draws"]
        self.labels: list[str] = self.manifest["asked"]  # the exact sampler may be stored unasked
        self.case_list: list[dict[str, Any]] = self.manifest["case_list"][: self.cases]
        self.patients: list[str] = [case["patient"] for case in self.case_list]
        self.case_file = CaseFile(path, self.manifest["case_list"])

    @property
    def domain(self) -> Domain:
        return domain_class(self.manifest["domain"])(**self.identity["data"])

    def chunks(self, label: str, cases: int | None = None) -> ChunkFolder:
        """Return the draws of a solver, for the first `cases` cases or for those asked for."""
        block, draws = self.manifest["chunk"]
        return ChunkFolder(self.path / "draws" / label, cases or self.cases, (block, draws))

    def maps_path(self, label: str | None) -> Path:
        """Return the file of a solver's maps, or for None that of the truth's, baseline's and reference's."""
        return self.path / "reference_maps.h5" if label is None else self.path / "maps" / f"{label}.h5"

    def state(self) -> str:
        """Return a hash that changes with the manifest, the cases or the draws, as the results do."""
        files = [self.case_file.path, *sorted(self.path.glob("draws/*/*.h5"))]
        stats = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
        return digest(self.manifest | {"command": None}, stats)

    def note_device(self, name: str) -> None:
        """Record that the device `name` makes draws of this run."""
        names = [*filter(None, (self.manifest["device"] or "").split(", ")), name]
        self.manifest["device"] = ", ".join(dict.fromkeys(names))
        write_json(self.path / MANIFEST, self.manifest)

    def summary(self) -> dict[str, Any]:
        if not (self.path / SUMMARY).exists():
            raise UqdiffError(f"The run in {self.path} has no summary yet. Run its command again to finish.")
        return read_versioned(self.path / SUMMARY, SUMMARY_FORMAT)

    def boxes(self, case: int) -> list[Box]:
        return [(x0, y0, x1, y1) for x0, y0, x1, y1 in self.manifest["case_list"][case]["boxes"]]

    def location(self, case: int) -> Location | None:
        stored = self.manifest["case_list"][case].get("location")
        return Location.from_json(stored) if stored else None

    def regions(self, case: int) -> list[Region]:
        """Return a case's tumour boxes, the outlines that came with its data, and its regions from --roi."""
        shape, roi = self.identity["shape"][1:], self.manifest.get("roi", [])
        boxes = [Region.of_box(f"tumour {i}", box, shape) for i, box in enumerate(self.boxes(case), start=1)]
        stored = [
            *self.manifest["case_list"][case].get("regions", ()),
            *(roi[case] if case < len(roi) else ()),
        ]
        return [*boxes, *map(Region.from_json, stored)]

    @property
    def region_settings(self) -> RegionSettings:
        return RegionSettings(**self.manifest.get("region_settings", {})).completed(self.domain)
