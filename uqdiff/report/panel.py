"""The paper's panel: each solver's best draw, its error and the variance of all draws, on shared scales."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high
from typing import Any

import h5py
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from uqdiff.report.pictures import save_figure, save_map
from uqdiff.report.style import literal, title
from uqdiff.runs.store import Store
from uqdiff.runs.summary import entries_of

Image = NDArray[np.floating]
COLOUR_MAPS = {"image": "gray", "error": "viridis", "variance": "magma"}
SCALES = {"image": "image", "error": "absolute error", "variance": "variance (square-root scale)"}
_BOX_COLOUR = "#ff3b30"
_TOP_QUANTILE = 0.995  # a few hot pixels should not set a scale
_TOP_OVER_MEDIAN = 10  # nor should one solver's runaway draw
_MAX_COLUMNS = 7
MAX_PANELS = 8  # cases of a run that get one


@dataclass(frozen=True)
class Cell:
    values: Image | None  # [C, H, W]
    title: str


def is_picture(store: Store) -> bool:
    """Tell whether a run's images have at least 8 px a side. Smaller ones get charts in place of panels."""
    return bool(min(store.identity["shape"][1:]) >= 8)


def read_maps(store: Store, label: str | None, case: int) -> dict[str, Image]:
    with h5py.File(store.maps_path(label), locking=False) as file:
        return {name: values[case] for name, values in file.items()}


class Panel:
    """One case of a run. Without a truth it shows the mean of the draws, and no errors."""

    def __init__(self, store: Store, summary: Mapping[str, Any], case: int) -> None:
        self.store, self.summary, self.case = store, summary, case
        self._reference = read_maps(store, None, case)
        self._truth, self._range = self._reference.get("truth"), summary["data_range"][case]
        self.maps = {
            label: read_maps(store, label, case)
            for label, entry in entries_of(summary).items()
            if entry["per_case"][case]
        }
        self.references = [c for c in (self._first_column(), self._baseline_column()) if c]
        self.solvers = {
            label: self._solver_column(label, entry) for label, entry in entries_of(summary).items()
        }
        self._columns = [*self.references, *self.solvers.values()]
        shown = [self._truth] if self._truth is not None else [maps["mean"] for maps in self.maps.values()]
        low = 0 if self._range or self._truth is None else float(self._truth.min())
        drawn = self.solvers.values() if self.maps else self._columns
        variances = [c["variance"].values for c in self._columns if "variance" in c]
        # Outside MRI's coil maps nothing is measured, and the prior's variance there would set the scale.
        coils = store.case_file.geometry(case).coil_maps
        seen = slice(None) if coils is None else coils.any(0)
        self.norms = {
            "image": Normalize(low, self._range or top_of(shown)),
            "error": Normalize(0, top_of(column["error"].values for column in drawn if "error" in column)),
            # Variances differ tenfold between solvers; on a square-root scale all of them stay visible.
            "variance": PowerNorm(0.5, 0, top_of(v[:, seen] for v in variances if v is not None)),
        }

    def save(self) -> Path:
        return save_figure(self.figure(), self.store.path / "figures" / f"panel_case{self.case}.png")

    def save_map(self, label: str, name: str) -> Path:
        """Save the solver's `mean` or `variance` alone, on the panel's scale."""
        row = "image" if name == "mean" else name
        path = self.store.path / "figures" / f"{name}_{label}_case{self.case}.png"
        return save_map(self.maps[label][name].mean(0), COLOUR_MAPS[row], self.norms[row], path, self.title)

    @property
    def title(self) -> str:
        about = self.store.manifest["case_list"][self.case]
        synthetic = " (synthetic data)" if self.summary["synthetic"] else ""
        who = ", ".join(filter(None, (about["patient"], about["name"])))
        return f"{self.summary['task']}{synthetic}, case {self.case}: {who}"

    def figure(self) -> Figure:
        kinds = [kind for kind in COLOUR_MAPS if kind != "error" or self._truth is not None]
        blocks = math.ceil(len(self._columns) / _MAX_COLUMNS)
        width = math.ceil(len(self._columns) / blocks)
        figure = Figure(
            figsize=(2.1 * max(width, 2) + 1.3, 2.4 * len(kinds) * blocks + 0.4), layout="constrained"
        )
        figure.suptitle(literal(self.title), fontsize=11, wrap=True)
        grid = figure.subplots(len(kinds) * blocks, width, squeeze=False)
        for row, line in enumerate(grid):
            kind, columns = kinds[row % len(kinds)], self._columns[row // len(kinds) * width :]
            for axes, column in zip(line, [*columns, *[{}] * width], strict=False):
                axes.set_axis_off()
                if kind in column:
                    self.show(axes, kind, column[kind])
            scale, extend = (
                ScalarMappable(self.norms[kind], COLOUR_MAPS[kind]),
                "neither" if kind == "image" else "max",
            )
            figure.colorbar(scale, ax=line, label=SCALES[kind], extend=extend, pad=0.01, aspect=14)
        return figure

    def _first_column(self) -> dict[str, Cell]:
        column = {} if self._truth is None else {"image": Cell(self._truth, "truth")}
        if (exact := self._reference.get("exact_variance")) is not None:
            name = (
                "true variance"
                if self.summary["settings"]["shape"][0] == len(exact)
                else "true variance per part"
            )
            column["variance"] = Cell(exact, f"{name}\nmean {exact.mean():.2e}")
            column.setdefault("image", Cell(self._reference["exact_mean"], "true posterior mean"))
        return column

    def _baseline_column(self) -> dict[str, Cell]:
        baseline = self.summary["baseline"]
        if "baseline" not in self._reference:
            return {}
        return self._estimate(
            self._reference["baseline"], baseline["name"], baseline["per_case"][self.case].get("psnr")
        )

    def _solver_column(self, label: str, entry: Mapping[str, Any]) -> dict[str, Cell]:
        name = title(label, entry)
        if label not in self.maps:
            return {"image": Cell(None, f"{name}\ndiverged")}
        maps, figures = self.maps[label], entry["per_case"][self.case]
        which = "best" if "best" in maps else "mean"
        column = self._estimate(maps[which], f"{name}, {which} of {entry['draws']}", figures.get("psnr_max"))
        return column | {"variance": Cell(maps["variance"], f"mean variance {figures['pixel_variance']:.2e}")}

    def _estimate(self, image: Image, name: str, psnr: float | None) -> dict[str, Cell]:
        image = image.clip(0, self._range) if self._range else image
        column = {"image": Cell(image, name if psnr is None else f"{name}\nPSNR {psnr:.2f} dB")}
        if self._truth is not None:
            error = abs(image - self._truth)
            column["error"] = Cell(error, f"mean error {error.mean():.4f}")
        return column

    def pixels(self, kind: str, values: Image) -> NDArray[np.uint8]:
        """Colour [C, H, W] as RGB [H, W, 3], on this panel's scale for `kind`."""
        if kind == "image" and len(values) == 3:
            shares = np.asarray(self.norms[kind](values.ravel())).reshape(values.shape).clip(0, 1)
            return np.asarray(np.moveaxis(255 * shares, 0, 2).round(), np.uint8)
        return np.asarray(colormaps[COLOUR_MAPS[kind]](self.norms[kind](values.mean(0)), bytes=True))[..., :3]

    def show(self, axes: Axes, kind: str, cell: Cell) -> None:
        axes.set_title(cell.title, fontsize=10, parse_math=False)
        if cell.values is None:
            return
        axes.imshow(self.pixels(kind, cell.values), interpolation="none")
        for xmin, ymin, xmax, ymax in self.store.boxes(self.case):
            corner = (xmin - 0.5, ymin - 0.5)
            axes.add_patch(
                Rectangle(corner, xmax - xmin, ymax - ymin, fill=False, color=_BOX_COLOUR, linewidth=1)
            )


def top_of(images: Iterable[Image | None]) -> float:
    """Return the top of a colour scale that the images share."""
    tops = [float(np.quantile(image, _TOP_QUANTILE)) for image in images if image is not None]
    tops = [top for top in tops if top] or [1.0]
    return min(max(tops), _TOP_OVER_MEDIAN * median_high(tops))
