"""Pictures of inserted lesions: a gallery, their figures by size, and a sweep's planning chart."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import center_of_mass

from uqdiff.regions import Array
from uqdiff.reporting.figures.overview import Overview
from uqdiff.reporting.figures.style import DASHED, grid_figure, literal, log_axis, put_title
from uqdiff.reporting.lesions import RESEARCH_ONLY, TRUTH, methods_of
from uqdiff.reporting.results import Result, headline, title

_WINDOW_HU = (-1000, 200)
_MOST_LESIONS = 12
_BY_SIZE = {"bias": "bias (HU)", "rmse": "RMSE (HU)", "hit_rate": "hit rate", "auc": "AUC"}
_MARKERS = "osD^v<>PX"


class Gallery(Overview):
    def lesions(self, label: str) -> Figure | None:
        """Show each lesion in a column, with the mean density that each image has within its outline."""
        by_density_and_size = {
            (-about.hu, about.diameter_mm): region
            for region in self.store.regions(self.case)
            if (about := region.inserted) and about.hu is not None
        }
        regions = [by_density_and_size[key] for key in sorted(by_density_and_size)]
        if not regions or label not in self.maps or self._truth is None:
            return None
        regions, images = regions[:_MOST_LESIONS], self._images(label)
        size = max(1.25 * len(regions) + 0.6, 6), 1.3 * len(images) + 1.2
        figure = Figure(size, layout="constrained")
        pixel = self.store.pixel_mm(self.case) or 1
        reach = max(math.ceil(0.8 * max(region.diameter(1) for region in regions)), 3)
        legend = (
            f"Each picture is {(2 * reach + 1) * pixel:.0f} mm wide, and runs from {_WINDOW_HU[0]} to "
            f"{_WINDOW_HU[1]} HU. Its number is the mean within the lesion's outline, in HU."
        )
        put_title(figure, f"{self.title}\n{legend}\n{RESEARCH_ONLY}", self.summary)
        grid = figure.subplots(len(images), len(regions), squeeze=False)
        for column, region in zip(grid.T, regions, strict=True):
            assert region.inserted
            down, across = center_of_mass(region.weights)
            for axes, image in zip(column, images.values(), strict=True):
                axes.imshow(image, "gray", vmin=_WINDOW_HU[0], vmax=_WINDOW_HU[1], interpolation="none")
                axes.set(xlim=(across - reach - 0.5, across + reach + 0.5), xticks=[], yticks=[])
                axes.set_ylim(down + reach + 0.5, down - reach - 0.5)
                mean = f"{np.average(image, weights=region.weights):z.0f}"
                box = {"facecolor": "black", "edgecolor": "none", "pad": 1}
                axes.text(0.04, 0.05, mean, color="yellow", fontsize=8, bbox=box, transform=axes.transAxes)
            column[0].set_title(f"{region.inserted.diameter_mm:g} mm, {region.inserted.hu:g} HU", fontsize=8)
        for axes, name in zip(grid[:, 0], images, strict=True):
            axes.set_ylabel(literal(name), fontsize=9)
        return figure

    def _images(self, label: str) -> dict[str, Array]:
        images = {TRUTH: self._truth} | self._baselines()
        images[f"{title(label, self.summary['solvers'][label])}\nmean"] = self.maps[label]["mean"]
        images |= self._first_draws(label, 2)
        return {name: self._physical(image) for name, image in images.items()}


def sizes_figure(result: Result) -> Figure | None:
    """Plot each method's figures against the lesions' diameter, with all densities together."""
    if not (methods := methods_of(result.summary)):
        return None
    figure, grid = grid_figure(len(_BY_SIZE), 2, (3.6, 2.6), 1.6)
    put_title(figure, f"Inserted lesions in {headline(result.summary)}\n{RESEARCH_ONLY}", result.summary)
    for axes, (key, name) in zip(grid, _BY_SIZE.items(), strict=True):
        for number, (method, found) in enumerate(methods.items()):
            groups = [group for group in found["groups"] if group["hu"] is None]
            sizes = [group["diameter_mm"] for group in groups]
            axes.plot(sizes, [group[key] for group in groups], label=literal(method), **_line(number, method))
        axes.set(xlabel="diameter (mm)", ylabel=name)
        log_axis(axes, "x")
        axes.set_xticks(sizes)
    figure.legend(handles=grid[0].get_lines(), loc="outside right center", frameon=False)
    return figure


def planning_figure(results: Sequence[Result], axis: str) -> Figure | None:
    """Plot the smallest lesion that can be read, and detected, at each point of a sweep."""
    runs = [methods_of(result.summary) for result in results]
    if not all(TRUTH in run for run in runs):
        return None
    sizes = sorted({group["diameter_mm"] for run in runs for group in run[TRUTH]["groups"]})
    densities = sorted({one["hu"] for run in runs for one in run[TRUTH]["smallest"]}, reverse=True)
    panels = [(hu, kind) for hu in densities for kind in ("read", "detected")]
    figure, grid = grid_figure(len(panels), 2, (3.6, 2.5), 1.6)
    put_title(figure, f"The smallest lesion that can be read and detected.\n{RESEARCH_ONLY}", {})
    methods = [method for method in dict.fromkeys(name for run in runs for name in run) if method != TRUTH]
    for axes, (hu, kind) in zip(grid, panels, strict=True):
        for number, method in enumerate(methods):
            points = [
                (place, [*sizes, None].index(one[f"{kind}_mm"]) + 0.06 * number)  # apart, so that ties show
                for place, run in enumerate(runs)
                for one in run.get(method, {}).get("smallest", ())
                if one["hu"] == hu
            ]
            axes.plot(*np.reshape(points, (-1, 2)).T, label=literal(method), **_line(number, method))
        axes.set_xticks(range(len(results)), [literal(result.name) for result in results])
        axes.set_yticks(range(len(sizes) + 1), [*(f"{size:g} mm" for size in sizes), "none"])
        axes.set(xlabel=literal(axis), title=f"{kind}, at {hu:g} HU", ylim=(-0.4, len(sizes) + 0.6))
    figure.legend(handles=grid[0].get_lines(), loc="outside right center", frameon=False)
    return figure


def _line(number: int, method: str) -> dict[str, Any]:
    own = {"color": f"C{number}", "marker": _MARKERS[number % len(_MARKERS)], "linewidth": 1.3}
    return DASHED if method == TRUTH else own
