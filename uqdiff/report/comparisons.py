"""Figures that set several runs side by side."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from uqdiff.report.results import Result, cautions, prior_notices
from uqdiff.report.style import WARNING_COLOUR, Palette, guide, literal, log_axis, number

_COLUMNS = 3


def accuracy_against_variance(results: Sequence[Result], palette: Palette) -> Figure:
    """Plot the paper's Figures 6 and 10 for runs of one domain. Both axes are min-max normalised."""
    figure = Figure(figsize=(8.6, 5.2), layout="constrained")
    axes = figure.subplots()
    points = [(i, label, entry) for i, r in enumerate(results) for label, entry in r.entries.items()]
    variance, psnr = (
        np.array([number(e, key) for *_, e in points]) for key in ("pixel_variance", "psnr_mean")
    )
    x, y = min_max(variance), min_max(psnr)
    fills: list[tuple[Result, Any]] = list(
        zip(results, cycle(("full", "none", "left", "bottom", "right", "top")))
    )
    for label in dict.fromkeys(label for _, label, _ in points):
        own = [j for j, point in enumerate(points) if point[1] == label]
        axes.plot(x[own], y[own], color=palette.colour(label), linewidth=0.6, alpha=0.6)
        for j in own:
            axes.plot(
                x[j], y[j], markeredgewidth=1.4, fillstyle=fills[points[j][0]][1], **palette.line(label, 9)
            )
    axes.set_xlabel(
        f"pixel variance, normalised (0 = {np.nanmin(variance):.2e}, 1 = {np.nanmax(variance):.2e})"
    )
    axes.set_ylabel(f"PSNR, normalised (0 = {np.nanmin(psnr):.1f} dB, 1 = {np.nanmax(psnr):.1f} dB)")
    axes.set(xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    if 0 < (knee := 3 * float(np.nanmedian(x))) < 0.1:  # a wild solver would push the rest onto the axis
        knee = float(f"{knee:.0e}")
        axes.set_xscale("symlog", linthresh=knee, linscale=4)
        axes.set(xlim=(-0.05 * knee, 2), xlabel=f"{axes.get_xlabel()}; logarithmic past {knee:g}")
        axes.set_xticks(ticks := (0, knee / 2, knee, 1), [f"{tick:g}" for tick in ticks])
        axes.axvline(knee, color="gray", linewidth=0.5)
    regimes = [
        Line2D([], [], color="gray", linestyle="", marker="o", fillstyle=fill, label=_wrapped(result.heading))
        for result, fill in fills
    ]
    palette.legend(figure, (label for _, label, _ in points), *regimes)
    _caution(figure, results)
    return figure


def min_max(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Values that are all equal go to the middle."""
    low, span = np.nanmin(values), np.nanmax(values) - np.nanmin(values)
    scaled: NDArray[np.float64] = (values - low) / span if span else 0 * values + 0.5
    return scaled


def calibration_against_cost(results: Sequence[Result], palette: Palette) -> Figure:
    columns = min(len(results), _COLUMNS if len(results) != 4 else 2)
    lines = math.ceil(len(results) / columns)
    figure = Figure(figsize=(4 * columns + 1.8, max(3.3 * lines, 4.2)), layout="constrained")
    grid = figure.subplots(lines, columns, squeeze=False, sharex=True).ravel()
    for axes, result in zip(grid, results, strict=False):
        _cost_axes(axes, result, palette)
    for axes in grid[len(results) :]:
        axes.set_axis_off()
    labels = [label for r in results for label, entry in r.entries.items() if entry["denoiser_calls"]]
    palette.legend(figure, labels, guide("calibrated"))
    _caution(figure, results)
    return figure


def width_measure(entries: Sequence[dict[str, object]]) -> tuple[str, str] | None:
    """Return the best metric at hand that is 1 for a calibrated solver, and its name on an axis."""
    names = {
        "variance_ratio": "variance / true variance",
        "spread_over_error": "variance / squared error",
        "held_out_ratio": "held-out error / predicted",
    }
    return next(((key, name) for key, name in names.items() if any(e[key] for e in entries)), None)


def _cost_axes(axes: Axes, result: Result, palette: Palette) -> None:
    measure = width_measure(list(result.entries.values()))
    assert measure
    for label, entry in result.entries.items():
        if entry["denoiser_calls"] and entry[measure[0]]:
            axes.plot(entry["network_passes"], entry[measure[0]], alpha=0.85, **palette.line(label, 8))
    axes.axhline(1, color="black", linestyle="--", linewidth=1)
    axes.set(xlabel="denoiser passes per draw, forward and back", ylabel=measure[1])
    axes.set_title(_wrapped(result.heading, 40), fontsize=10)
    axes.tick_params(labelbottom=True)
    log_axis(axes, "x")
    log_axis(axes, "y")


def _wrapped(text: str, width: int = 26) -> str:
    return literal(textwrap.fill(text, width))


def _caution(figure: Figure, results: Sequence[Result]) -> None:
    doubts = {"A prior may not fit its data": prior_notices(results), "Not like for like": cautions(results)}
    if found := [words for words, reasons in doubts.items() if reasons]:
        figure.suptitle(
            f"{'. '.join(found)}: see the cautions in this report.", color=WARNING_COLOUR, fontsize=10
        )
