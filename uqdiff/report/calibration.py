"""The calibration plots of one run."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uqdiff.metrics.ranks import TESTS
from uqdiff.report.comparisons import width_measure
from uqdiff.report.results import Result
from uqdiff.report.style import Palette, guide, log_axis, put_title
from uqdiff.report.terminal import headline

Entries = Mapping[str, Any]


def calibration_figure(result: Result, palette: Palette) -> Figure | None:
    """Plot each solver's width of uncertainty, its coverage, its variance by direction and its ranks."""
    entries = {label: entry for label, entry in result.entries.items() if entry["scored_cases"]}
    tests = [name for name in TESTS if any(name in entry["rank_tests"] for entry in entries.values())]
    wanted = {
        _widths: width_measure(list(entries.values())),
        _coverage: any(entry["coverage_curve"] for entry in entries.values()),
        _directions: result.summary["singular_values"],
    }
    plots = [plot for plot, applies in wanted.items() if applies and entries]
    if not plots:
        return None
    figure = Figure(
        figsize=(max(3.9 * len(plots), 3 * len(tests)) + 1.6, 7.4 if tests else 4.4), layout="constrained"
    )
    put_title(figure, headline(result.summary), result.summary)
    grid = figure.add_gridspec(2 if tests else 1, 1, height_ratios=[1.25, 1] if tests else None)
    upper, lower = grid[0].subgridspec(1, len(plots)), grid[-1].subgridspec(1, len(tests) or 1)
    for i, plot in enumerate(plots):
        plot(figure.add_subplot(upper[i]), result, entries, palette)
    for i, name in enumerate(tests):
        _ranks(figure.add_subplot(lower[i]), name, entries, palette)
    palette.legend(figure, entries, guide("calibrated"))
    return figure


def _widths(axes: Axes, result: Result, entries: Entries, palette: Palette) -> None:
    measure = width_measure(list(entries.values()))
    assert measure
    key, name = measure
    for row, (label, entry) in enumerate(entries.items()):
        if value := entry[key]:
            axes.plot(value, row, **palette.line(label))
            if ends := entry["intervals"].get(key):  # an end at 0 runs off the logarithmic axis
                axes.plot(ends, [row, row], color=palette.colour(label))
    axes.axvline(1, color="black", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(entries)), [palette.titles[label] for label in entries])
    axes.set(xlabel=f"{name} (95% interval)", ylim=(len(entries) - 0.5, -0.5))
    log_axis(axes, "x")


def _coverage(axes: Axes, result: Result, entries: Entries, palette: Palette) -> None:
    for label, entry in entries.items():
        axes.plot(entry["coverage_curve_expected"], entry["coverage_curve"], **palette.line(label))
    _diagonal(axes)
    axes.set(xlabel="share that exact draws would cover", ylabel="share of pixels covered")


def _directions(axes: Axes, result: Result, entries: Entries, palette: Palette) -> None:
    singular = np.array(result.summary["singular_values"], dtype=float)
    order = np.argsort(-singular, kind="stable")

    def ordered(figures: Mapping[str, Any]) -> Any:
        values = np.array(figures["variance_by_direction"], dtype=float)[order]
        return np.where(values > 0, values, np.nan)

    for label, entry in entries.items():
        axes.plot(ordered(entry), **palette.line(label))
    if exact := result.summary["exact"]:
        axes.plot(ordered(exact["analytic"]), color="black", linestyle="--", linewidth=1)
    ticks = range(0, len(order), 1 + len(order) // 10)
    axes.set_xticks(ticks, [f"{s:.2g}" if s else "null" for s in singular[order][ticks]], rotation=45)
    axes.set(xlabel="singular value", ylabel="variance per direction")
    log_axis(axes, "y")


def _ranks(axes: Axes, name: str, entries: Entries, palette: Palette) -> None:
    for label, entry in entries.items():
        if ranks := sorted(case[f"rank_{name}"] for case in entry["per_case"] if f"rank_{name}" in case):
            shares = np.arange(len(ranks) + 1) / len(ranks)
            marked = slice(1, -1, max(len(ranks) // 5, 1))
            axes.step([0, *ranks, 1], [*shares, 1], where="post", markevery=marked, **palette.line(label))
    _diagonal(axes)
    axes.set(xlabel=f"the truth's rank by {name}", ylabel="share of cases below")


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="black", linestyle="--", linewidth=1)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
