"""The default panel: each solver's mean, deviation and z-score, and a strip of its draws."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from uqdiff.report.panel import COLOUR_MAPS, Cell, Image, Panel
from uqdiff.report.pictures import save_figure
from uqdiff.report.style import BASELINES, literal, put_title, title
from uqdiff.runs.store import Store
from uqdiff.runs.summary import entries_of

DRAWS = 3
_Z_RANGE = 4


class SpreadPanel(Panel):
    """Pictures are in the domain's physical units. A draw's key is "image", then its number."""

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
        self.scales |= {} if self._truth is None else {"z": "z = (mean - truth) / deviation"}

    def save(self) -> Path:
        return save_figure(self.figure(), self.store.path / "figures" / f"panel_case{self.case}.png")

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
        row = {} if self._truth is None else {"image": Cell(self._physical(self._truth), "truth")}
        if "baseline" in self._reference:
            about = self.summary["baseline"]
            name = _with_psnr(
                BASELINES.get(about["name"], about["name"]), about["per_case"][self.case].get("psnr")
            )
            row["image 1"] = Cell(self._physical(self._reference["baseline"]), name)
        return row

    def _posterior_row(self) -> dict[str, Cell]:
        if "exact_variance" not in self._reference:
            return {}
        row = self._moments(self._reference["exact_mean"], self._reference["exact_variance"], None)
        if len(self._reference["exact_variance"]) != self.summary["settings"]["shape"][0]:
            row["deviation"] = Cell(row["deviation"].values, "deviation per part")  # of a complex value
        return row

    def _solver_row(self, label: str) -> dict[str, Cell]:
        if label not in self.maps:
            return {"image": Cell(None, "diverged")}
        entry, maps = self._entries[label], self.maps[label]
        row = self._moments(maps["mean"], maps["variance"], entry["per_case"][self.case].get("psnr_of_mean"))
        pieces = self.store.chunks(label).samples(self.case, entry["draws"])
        finite = (draw for piece in pieces for draw in piece if np.isfinite(draw).all())
        for number, draw in enumerate(islice(finite, DRAWS), start=1):
            view = self._domain.view(torch.from_numpy(draw)).numpy()
            row[f"image {number}"] = Cell(self._physical(view), f"draw {number}")
        return row

    def _moments(self, mean: Image, variance: Image, psnr: float | None) -> dict[str, Cell]:
        deviation = self._physical(np.sqrt(variance)) - self._physical(np.zeros(1))
        row = {
            "image": Cell(self._physical(mean), _with_psnr("mean", psnr)),
            "deviation": Cell(deviation, f"deviation, RMS {_rms(deviation):.3g}{self._unit}"),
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
