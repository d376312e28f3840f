"""Figures of a part of one case: its tumour, and single pixels."""

import math

import numpy as np
import torch
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from numpy.typing import NDArray

from uqdiff.report.best_of import SCALES, BestOfPanel
from uqdiff.report.panel import COLOUR_MAPS, Cell
from uqdiff.report.results import Result
from uqdiff.report.style import Palette, log_axis, number, put_title
from uqdiff.report.terminal import headline
from uqdiff.rng import Purpose, stream

PIXELS = 20
_COLUMNS = 6


def tumour_figure(panel: BestOfPanel, result: Result) -> Figure:
    """Enlarge the boxes, with the draws' mean PSNR inside them and overall (the paper's Figure 8)."""
    boxes = np.array(result.store.boxes(panel.case))
    low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    size = result.store.identity["shape"][-1]
    half = min(max(high - low) + 2, size / 2)
    x, y = np.clip((low + high) / 2, half, size - half) - 0.5
    columns = [panel.references[0]]
    for label in panel.maps:
        scores, column = result.entries[label]["per_case"][panel.case], panel.solvers[label]
        name = column["image"].title.splitlines()[0]
        psnr = f"box {number(scores, 'box_psnr'):.1f}, whole {number(scores, 'psnr_mean'):.1f} dB"
        variance = f"box {scores['box_variance']:.1e}\nwhole {scores['pixel_variance']:.1e}"
        cells = Cell(column["image"].values, f"{name}\n{psnr}"), Cell(column["variance"].values, variance)
        columns.append(dict(zip(("image", "variance"), cells, strict=True)))
    blocks = math.ceil(len(columns) / _COLUMNS)
    width = math.ceil(len(columns) / blocks)
    figure = Figure(figsize=(2.2 * max(width, 3) + 1.3, 5.2 * blocks + 0.5), layout="constrained")
    put_title(figure, f"{panel.title}\nPSNR is the mean over draws", result.summary)
    for row, line in enumerate(figure.subplots(2 * blocks, width, squeeze=False)):
        kind = "variance" if row % 2 else "image"
        for axes, column in zip(line, [*columns[row // 2 * width :], *[{}] * width], strict=False):
            axes.set_axis_off()
            if kind in column:
                panel.show(axes, kind, column[kind])
                axes.set(xlim=(x - half, x + half), ylim=(y + half, y - half))
        scale = ScalarMappable(panel.norms[kind], COLOUR_MAPS[kind])
        figure.colorbar(scale, ax=line, label=SCALES[kind], pad=0.01, aspect=14)
    return figure


def running_variance(result: Result, label: str) -> NDArray[np.float64]:
    """Return the variance [K - 1, pixels] of the first 2, 3, ... finite draws of case 0, at seeded pixels."""
    domain, parts = result.store.domain, []
    for piece in result.store.chunks(label).samples(0, result.entries[label]["draws"]):
        views = torch.from_numpy(piece[np.isfinite(piece).all((1, 2, 3))]).double()
        flat = domain.view(views).flatten(1).numpy()
        parts.append(flat[:, stream(0, Purpose.PREVIEW).permutation(flat.shape[1])[:PIXELS]])
    values = np.concatenate(parts)
    values, k = values - values.mean(0), np.arange(2, len(values) + 1)[:, None]
    variance: NDArray[np.float64] = ((values**2).cumsum(0)[1:] - values.cumsum(0)[1:] ** 2 / k) / (k - 1)
    return variance


def convergence_figure(result: Result, palette: Palette) -> Figure | None:
    """Plot how single pixels' variances settle as K grows (the paper's Figure 17), for each solver."""
    curves = {
        label: running_variance(result, label) for label, e in result.entries.items() if e["per_case"][0]
    }
    finals = np.concatenate([curve[-1] for curve in curves.values()] or [[]])
    if not (finals > 0).any():
        return None
    columns = min(len(curves), 4)
    lines = math.ceil(len(curves) / columns)
    figure = Figure(figsize=(max(3 * columns, 6) + 0.6, 2.5 * lines + 1), layout="constrained")
    grid = figure.subplots(lines, columns, squeeze=False, sharex=True, sharey=True).ravel()
    for axes, (label, curve) in zip(grid, curves.items(), strict=False):
        k = np.arange(2, len(curve) + 2)
        axes.plot(
            k, np.where(curve > 0, curve, np.nan), color=palette.colour(label), linewidth=0.7, alpha=0.7
        )
        axes.set_title(palette.titles[label], fontsize=10)
        axes.tick_params(labelbottom=True)
        axes.xaxis.get_major_locator().set_params(integer=True)
    grid[0].set_ylim(np.quantile(finals[finals > 0], 0.02) / 5, 5 * finals.max())
    log_axis(grid[0], "y")
    for axes in grid[len(curves) :]:
        axes.set_axis_off()
    put_title(figure, f"{headline(result.summary)}\nsingle pixels of case 0", result.summary)
    figure.supxlabel("draws used, K", fontsize=10)
    figure.supylabel("variance of the first K draws", fontsize=10)
    return figure
