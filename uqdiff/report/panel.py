"""What the panels of one case share: its stored maps, its title, and the colouring of pictures."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median_high
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from uqdiff.runs.maps import read_maps
from uqdiff.runs.store import Store
from uqdiff.runs.summary import entries_of

Image = NDArray[np.floating]
COLOUR_MAPS = {"image": "gray", "error": "viridis", "variance": "magma", "deviation": "magma", "z": "RdBu_r"}
_BOX_COLOUR = "#ff3b30"
_TOP_QUANTILE = 0.995  # a few hot pixels should not set a scale
_TOP_OVER_MEDIAN = 10  # nor should one solver's runaway draw
MAX_PANELS = 8  # cases of a run that get one


@dataclass(frozen=True)
class Cell:
    values: Image | None  # [C, H, W]
    title: str


def is_picture(store: Store) -> bool:
    """Tell whether a run's images have at least 8 px a side. Smaller ones get charts in place of panels."""
    return bool(min(store.identity["shape"][1:]) >= 8)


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
        about = self.store.manifest["case_list"][self.case]
        synthetic = " (synthetic data)" if self.summary["synthetic"] else ""
        who = ", ".join(filter(None, (about["patient"], about["name"])))
        return f"{self.summary['task']}{synthetic}, case {self.case}: {who}"

    def _image_range(self) -> tuple[float, float]:
        """Return the values that are shown as black and as white, in the data's units."""
        shown = [self._truth] if self._truth is not None else [maps["mean"] for maps in self.maps.values()]
        low = 0 if self._range or self._truth is None else float(self._truth.min())
        return low, self._range or top_of(shown)

    def _top_where_seen(self, pictures: Iterable[Mapping[str, Cell]], kind: str) -> float:
        """Outside MRI's coil maps nothing is measured, and the prior's variance there would set the scale."""
        coils = self.store.case_file.geometry(self.case).coil_maps
        seen = slice(None) if coils is None else coils.any(0)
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
            corner = (xmin - 0.5, ymin - 0.5)
            axes.add_patch(
                Rectangle(corner, xmax - xmin, ymax - ymin, fill=False, color=_BOX_COLOUR, linewidth=1)
            )


def top_of(images: Iterable[Image | None]) -> float:
    """Return the top of a colour scale that the images share."""
    tops = [float(np.quantile(image, _TOP_QUANTILE)) for image in images if image is not None]
    tops = [top for top in tops if top] or [1.0]
    return min(max(tops), _TOP_OVER_MEDIAN * median_high(tops))
