"""The default panel of one case, and what all panels share: its maps, its title and its colour scales."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median_high
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from uqdiff.reporting.figures.style import literal, put_title
from uqdiff.reporting.results import BASELINES, title
from uqdiff.runs.store import Store, entries_of, read_maps

Image = NDArray[np.floating]
COLOUR_MAPS = {"image": "gray", "error": "viridis", "variance": "magma", "deviation": "magma", "z": "RdBu_r"}
_BOX_COLOUR = "#ff3b30"
_TOP_QUANTILE = 0.995  # a few hot pixels should not set a scale
_TOP_OVER_MEDIAN = 10  # nor should one solver's runaway draw
DRAWS = 3
_Z_RANGE = 4


@dataclass(frozen=True)
class Cell:
    values: Image | None  # [C, H, W]
    title: str


def is_picture(store: Store) -> bool:
    """Tell whether a run's images have at least 8 px a side. Smaller ones get charts in place of panels."""
    return bool(min(store.manifest.shape[1:]) >= 8)


class Panel:
    """One case of a run. A subclass fills in the pictures, each under its kind, and their colour scales."""

    references: list[dict[str, Cell]]
    solvers: dict[str, dict[str, Cell]]
    norms: dict[str, Normalize]

    def __init__(self, store: Store, summary: Mapping[str, Any], case: int) -> None:
        self.store, self.summary, self.case = store, summary, case
        self._reference = read_maps(store.maps_path(None), case)
        self._truth, self._range = self._reference.get("truth"), summary["data_range"][case]
        self.maps = {
            label: read_maps(store.maps_path(label), case)
            for label, entry in entries_of(summary).items()
            if entry["per_case"][case]
        }

    @property
    def title(self) -> str:
        synthetic = " (synthetic data)" if self.summary["synthetic"] else ""
        return f"{self.summary['task']}{synthetic}, {self.store.case_title(self.case)}"

    def _first_draws(self, label: str, count: int) -> dict[str, Image]:
        """Return the first draws that did not diverge, titled with the numbers that they have in the run."""
        pieces = self.store.draws_of(label, self.case, entries_of(self.summary)[label]["draws"])
        finite = ((k, draw) for k, draw in enumerate(chain.from_iterable(pieces)) if draw.isfinite().all())
        return {f"draw {k}": self.store.domain.view(draw).numpy() for k, draw in islice(finite, count)}

    def _image_range(self) -> tuple[float, float]:
        """Return the values that are shown as black and as white, in the data's units."""
        shown = [self._truth] if self._truth is not None else [maps["mean"] for maps in self.maps.values()]
        low = 0 if self._range or self._truth is None else float(self._truth.min())
        return low, self._range or top_of(shown)

    def _top_where_seen(self, pictures: Iterable[Mapping[str, Cell]], kind: str) -> float:
        """Outside MRI's coil maps everything is 0, which would lower the scale."""
        seen = slice(None) if (support := self.store.support(self.case)) is None else support
        maps = [cells[kind].values for cells in pictures if kind in cells]
        return top_of(values[:, seen] for values in maps if values is not None)

    def pixels(self, kind: str, values: Image) -> NDArray[np.uint8]:
        """Colour [C, H, W] as RGB [H, W, 3], on this panel's scale for `kind`."""
        if kind == "image" and len(values) == 3:
            shares = np.asarray(self.norms[kind](values.ravel())).reshape(values.shape).clip(0, 1)
            return np.asarray(np.moveaxis(255 * shares, 0, 2).round(), np.uint8)
        return np.asarray(colormaps[COLOUR_MAPS[kind]](self.norms[kind](values.mean(0)), bytes=True))[..., :3]

    def show(self, axes: Axes, kind: str, cell: Cell) -> None:
        axes.set_title(cell.title, fontsize=9, parse_math=False)
        if cell.values is None:
            return
        axes.imshow(self.pixels(kind, cell.values), interpolation="none")
        for xmin, ymin, xmax, ymax in self.store.boxes(self.case):
            corner, sides = (xmin - 0.5, ymin - 0.5), (xmax - xmin, ymax - ymin)
            axes.add_patch(Rectangle(corner, *sides, fill=False, color=_BOX_COLOUR, linewidth=1))


def top_of(images: Iterable[Image | None]) -> float:
    """Return the top of a colour scale that the images share."""
    tops = [float(np.quantile(image, _TOP_QUANTILE)) for image in images if image is not None]
    tops = [top for top in tops if top] or [1.0]
    return min(max(tops), _TOP_OVER_MEDIAN * median_high(tops))


class SpreadPanel(Panel):
    """Pictures are in the domain's physical units. A draw's key is "image", then its place in the row."""

    def __init__(
        self, store: Store, summary: Mapping[str, Any], case: int, labels: Sequence[str] | None = None
    ) -> None:
        super().__init__(store, summary, case)
        self._domain, self._entries = store.domain, entries_of(summary)
        self._unit = f" {self._domain.unit}".rstrip()
        self.references = [row for row in (self._truth_row(), self._posterior_row()) if row]
        self.solvers = {label: self._solver_row(label) for label in labels or self._entries}
        top = self._top_where_seen([*self.references, *self.solvers.values()], "deviation")
        self.norms = {
            "image": Normalize(*self._physical(np.array(self._image_range()))),
            "deviation": Normalize(0, top),
            "z": Normalize(-_Z_RANGE, _Z_RANGE),
        }
        unit = f" ({self._domain.unit})" if self._domain.unit else ""
        self.scales = {"image": f"image{unit}", "deviation": f"standard deviation{unit}"}
        self.scales |= {} if self._truth is None else {"z": "z = (mean - ground truth) / SD"}

    def figure(self) -> Figure:
        keys = [*self.scales, *(f"image {number}" for number in range(1, DRAWS + 1))]
        # The truth and the baseline go beside the true posterior, where a solver has its draws.
        posterior, images = self._posterior_row(), self._truth_row()
        beside = dict(zip(keys[len(self.scales) :], images.values(), strict=False))
        rows = [("true posterior", posterior | beside)] if posterior else [("", images)] if images else []
        rows += [(title(label, self._entries[label]), row) for label, row in self.solvers.items()]
        figure = Figure(figsize=(1.8 * len(keys) + 0.5, 2 * len(rows) + 1.1), layout="constrained")
        figure.supxlabel(" ", fontsize=3)  # a margin below the colour bars
        put_title(figure, self.title, self.summary)
        grid = figure.subplots(len(rows), len(keys), squeeze=False)
        for line, (name, row) in zip(grid, rows, strict=True):
            line[0].set_ylabel(literal(textwrap.fill(name, 18)), fontsize=11, fontweight="bold")
            for axes, key in zip(line, keys, strict=True):
                axes.set(xticks=[], yticks=[], frame_on=False)
                if key in row:
                    self.show(axes, key.split()[0], row[key])
        for axes, (kind, name) in zip(grid[-1], self.scales.items(), strict=False):
            scale = ScalarMappable(self.norms[kind], COLOUR_MAPS[kind])
            bar = figure.colorbar(scale, cax=axes.inset_axes((0.08, -0.12, 0.84, 0.06)), location="bottom")
            bar.set_label(name, fontsize=8)
            bar.ax.tick_params(labelsize=8)
        return figure

    def _truth_row(self) -> dict[str, Cell]:
        row = {} if self._truth is None else {"image": Cell(self._physical(self._truth), "ground truth")}
        if "baseline" in self._reference:
            about = self.summary["baseline"]
            name, psnr = BASELINES.get(about["name"], about["name"]), about["per_case"][self.case].get("psnr")
            row["image 1"] = Cell(self._physical(self._reference["baseline"]), _with_psnr(name, psnr))
        return row

    def _posterior_row(self) -> dict[str, Cell]:
        if "exact_variance" not in self._reference:
            return {}
        row = self._moments(self._reference["exact_mean"], self._reference["exact_variance"], None)
        if len(self._reference["exact_variance"]) != self.summary["settings"]["shape"][0]:
            row["deviation"] = Cell(row["deviation"].values, "SD per part")  # of a complex value
        return row

    def _solver_row(self, label: str) -> dict[str, Cell]:
        if label not in self.maps:
            return {"image": Cell(None, "diverged")}
        entry, maps = self._entries[label], self.maps[label]
        row = self._moments(maps["mean"], maps["variance"], entry["per_case"][self.case].get("psnr_of_mean"))
        for place, (name, draw) in enumerate(self._first_draws(label, DRAWS).items(), start=1):
            row[f"image {place}"] = Cell(self._physical(draw), name)
        return row

    def _moments(self, mean: Image, variance: Image, psnr: float | None) -> dict[str, Cell]:
        deviation = self._physical(np.sqrt(variance)) - self._physical(np.zeros(1))
        row = {
            "image": Cell(self._physical(mean), _with_psnr("mean", psnr)),
            "deviation": Cell(deviation, f"SD, RMS {_rms(deviation):.3g}{self._unit}"),
        }
        if self._truth is not None:
            z = (mean.astype(float) - self._truth) / np.sqrt(variance).clip(min=1e-12)
            row["z"] = Cell(z, f"z-score, RMS {_rms(z):.3g}")
        return row

    def _physical(self, values: Image) -> Image:
        return self._domain.to_physical(torch.from_numpy(values)).numpy()


def _rms(values: Image) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _with_psnr(name: str, psnr: float | None) -> str:
    return name if psnr is None else f"{name}, {psnr:.1f} dB"
