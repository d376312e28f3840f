"""The figures of a sweep. Each result is named after its value."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from uqdiff.report.best_of import SCALES
from uqdiff.report.comparisons import width_measure
from uqdiff.report.panel import COLOUR_MAPS, top_of
from uqdiff.report.results import Result
from uqdiff.report.style import Palette, literal, log_axis, number, put_title
from uqdiff.runs.maps import read_maps

_MAX_TICKS = 7


def sweep_figure(results: Sequence[Result], axis: str, values: Sequence[tuple[Any, ...]]) -> Figure:
    """Plot accuracy, variance and calibration against the setting."""
    palette = Palette(result.entries for result in results)
    entries = [entry for result in results for entry in result.entries.values()]
    accuracies = {"psnr_mean": "PSNR of a draw (dB)", "rmse_of_mean": "RMSE of the mean"}
    shown = [(key, name) for key, name in accuracies.items() if any(entry[key] for entry in entries)][:1]
    shown += [("pixel_variance", "pixel variance"), *filter(None, [measure := width_measure(entries)])]
    numeric = all(len(own) == 1 and type(own[0]) in (int, float) for own in values)
    x = [own[0] for own in values] if numeric else list(range(len(values)))
    x, results = sorted(x), [results[i] for i in sorted(range(len(x)), key=x.__getitem__)]
    figure = Figure(figsize=(3.9 * max(len(shown), 2) + 1.5, 4.5), layout="constrained")
    for axes, (key, name) in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        for label in palette.titles:
            axes.plot(
                x, [number(result.entries.get(label, {}), key) for result in results], **palette.line(label)
            )
        if measure and key == measure[0]:
            axes.axhline(1, color="black", linestyle="--", linewidth=1)
        if key not in accuracies and any(entry[key] for entry in entries):
            log_axis(axes, "y")
        if numeric and 0 < 8 * x[0] <= x[-1]:
            log_axis(axes, "x")
        if not numeric or len(x) <= _MAX_TICKS:
            names = [literal(textwrap.fill(result.name, 22)) for result in results]
            slanted: Any = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 28 else {}
            axes.set_xticks(x, names, **slanted)
        axes.set_ylabel(name)
    figure.supxlabel(literal(axis), fontsize=10)
    put_title(figure, _heading(results), _most_doubtful(results))
    palette.legend(figure, palette.titles)
    return figure


def variance_maps(results: Sequence[Result], axis: str) -> Figure:
    """Plot the variance of case 0 on one scale, by value and by solver (the paper's Figures 15 and 16)."""
    palette = Palette(result.entries for result in results)
    maps = {
        (row, label): read_maps(result.store.maps_path(label), 0)["variance"].mean(0)
        for row, result in enumerate(results)
        for label, entry in result.entries.items()
        if entry["per_case"][0]
    }
    norm, columns = PowerNorm(0.5, 0, top_of(maps.values())), len(palette.titles)
    figure = Figure(figsize=(max(1.9 * columns + 1.6, 6.5), 2.3 * len(results) + 0.9), layout="constrained")
    grid = figure.subplots(len(results), columns, squeeze=False)
    for row, (line, result) in enumerate(zip(grid, results, strict=True)):
        for axes, (label, name) in zip(line, palette.titles.items(), strict=True):
            axes.set(xticks=[], yticks=[], frame_on=False)
            if (row, label) in maps:
                figures = result.entries[label]["per_case"][0]
                psnr = f", {figures['psnr_mean']:.1f} dB" if figures.get("psnr_mean") else ""
                axes.imshow(maps[row, label], cmap=COLOUR_MAPS["variance"], norm=norm, interpolation="none")
                axes.set_title(f"{name}\n{figures['pixel_variance']:.2e}{psnr}", fontsize=10)
        line[0].set_ylabel(literal(textwrap.fill(result.name, 22)))
    scale = ScalarMappable(norm, COLOUR_MAPS["variance"])
    figure.colorbar(scale, ax=grid, label=SCALES["variance"], extend="max", pad=0.02)
    put_title(figure, f"{_heading(results)}, case 0\nrows: {axis}", _most_doubtful(results))
    return figure


def _most_doubtful(results: Sequence[Result]) -> dict[str, Any]:
    """Return the summary of a run whose prior has a notice, if there is one."""
    return max((result.summary for result in results), key=lambda summary: bool(summary.get("prior_notice")))


def _heading(results: Sequence[Result]) -> str:
    synthetic = " (synthetic data)" if any(result.summary["synthetic"] for result in results) else ""
    return " and ".join(dict.fromkeys(result.task for result in results)) + synthetic
