"""The paper's panel: each solver's best draw, its error and the variance of all draws, on shared scales."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from uqdiff.report.pictures import save_figure, save_map
from uqdiff.report.summary import maps_path
from uqdiff.store.run import Store

Image = NDArray[np.floating]
_COLOURS = ("gray", "viridis", "magma")
_BOX_COLOUR = "#ff3b30"
_TOP_QUANTILE = 0.995  # a few hot pixels should not set a scale


class Panel:
    """One case of a run."""

    def __init__(self, store: Store, summary: dict[str, Any], case: int) -> None:
        self.store, self.summary, self.case = store, summary, case
        self.truth: Image = store.array("truth", case)[0]
        self.baseline: Image = store.array("baseline", case)[0].clip(0, 1)
        self.best: dict[str, Image] = {}
        self.variance: dict[str, Image] = {}
        for label, entry in summary["solvers"].items():
            if entry["per_case"][case]:
                with h5py.File(maps_path(store, label), locking=False) as maps:
                    self.best[label] = maps["best"][case, 0].clip(0, 1)
                    self.variance[label] = maps["variance"][case, 0]
        errors = (abs(image - self.truth) for image in (self.best.values() or [self.baseline]))
        # Variances differ tenfold between solvers; on a square-root scale all of them stay visible.
        self.norms = (
            Normalize(0, 1),
            Normalize(0, _top(errors)),
            PowerNorm(0.5, 0, _top(self.variance.values())),
        )

    def save(self) -> Path:
        return save_figure(self.figure(), self.store.path / "figures" / f"panel_case{self.case}.png")

    def save_variance_map(self, label: str) -> Path:
        path = self.store.path / "figures" / f"variance_{label}_case{self.case}.png"
        return save_map(self.variance[label], _COLOURS[2], self.norms[2], path, self.title)

    @property
    def title(self) -> str:
        about = self.store.manifest["case_list"][self.case]
        synthetic = " (synthetic data)" if self.summary["synthetic"] else ""
        return f"{self.summary['task']}{synthetic}, case {self.case}: {about['patient']}, {about['name']}"

    def figure(self) -> Figure:
        solvers, baseline = self.summary["solvers"], self.summary["baseline"]
        figure = Figure(figsize=(2 * (len(solvers) + 2) + 1.3, 7.4), layout="constrained")
        figure.suptitle(self.title, parse_math=False, fontsize=11, wrap=True)
        grid = figure.subplots(3, len(solvers) + 2)
        for axes in grid.flat:
            axes.set_axis_off()
        self._show(grid[0, 0], 0, self.truth, "truth")
        self._reconstruction(
            grid[:, 1], baseline["name"], self.baseline, baseline["per_case"][self.case]["psnr"]
        )
        for column, (label, entry) in zip(grid.T[2:], solvers.items(), strict=True):
            if not (figures := entry["per_case"][self.case]):
                column[0].set_title(f"{label}\ndiverged", fontsize=10)
                continue
            self._reconstruction(
                column, f"{label}, best of {entry['draws']}", self.best[label], figures["psnr_max"]
            )
            self._show(column[2], 2, self.variance[label], f"mean variance {figures['pixel_variance']:.2e}")
        for row, name in enumerate(("image", "absolute error", "variance (square-root scale)")):
            scale = ScalarMappable(self.norms[row], _COLOURS[row])
            figure.colorbar(
                scale, ax=grid[row], label=name, extend="max" if row else "neither", pad=0.01, aspect=14
            )
        return figure

    def _reconstruction(self, column: Any, name: str, image: Image, psnr: float | None) -> None:
        error = abs(image - self.truth)
        self._show(column[0], 0, image, name if psnr is None else f"{name}\nPSNR {psnr:.2f} dB")
        self._show(column[1], 1, error, f"mean error {error.mean():.4f}")

    def _show(self, axes: Axes, row: int, image: Image, title: str) -> None:
        axes.imshow(image, cmap=_COLOURS[row], norm=self.norms[row], interpolation="nearest")
        axes.set_title(title, fontsize=10)
        for xmin, ymin, xmax, ymax in self.store.boxes(self.case):
            corner = (xmin - 0.5, ymin - 0.5)
            axes.add_patch(
                Rectangle(corner, xmax - xmin, ymax - ymin, fill=False, color=_BOX_COLOUR, linewidth=1)
            )


def _top(images: Iterable[Image]) -> float:
    return max((float(np.quantile(image, _TOP_QUANTILE)) for image in images), default=0) or 1.0
