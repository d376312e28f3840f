"""The plots of a run's calibration: overall, for lesions, and as the draws grow in number."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from uqdiff.metrics.ranks import TESTS
from uqdiff.reporting.figures.comparisons import width_measure
from uqdiff.reporting.figures.style import DASHED, Palette, grid_figure, guide, log_axis, put_title
from uqdiff.reporting.results import Result, headline
from uqdiff.rng import Purpose, stream
from uqdiff.runs.store import entries_of

Entries = Mapping[str, Any]
_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)  # between the bins of true probabilities
PIXELS = 20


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
    axes.axvline(1, **DASHED)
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
        axes.plot(ordered(exact["analytic"]), **DASHED)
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
    axes.set(xlabel=f"the ground truth's rank by {name}", ylabel="share of cases below")


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **DASHED)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))


def reliability_figure(summaries: Sequence[Mapping[str, Any]]) -> Figure | None:
    """Plot every lesion of the runs, with one diagram for each solver. Without lesions there is no figure."""
    runs, pairs = [entries_of(summary) for summary in summaries], dict[str, list[Any]]()
    for label, entry in (item for entries in runs for item in entries.items()):
        for case in (case for case in entry["per_case"] if "lesion_probabilities" in case):
            both = zip(case["true_lesion_probabilities"], case["lesion_probabilities"], strict=True)
            pairs.setdefault(label, []).extend(both)
    if not pairs:
        return None
    palette = Palette(runs)
    figure, grid = grid_figure(len(pairs), 4, (2.7, 2.8), 0.5, sharex=True, sharey=True)
    for axes, (label, points) in zip(grid, pairs.items(), strict=True):
        true, found = np.array(points).T
        bins = np.digitize(true, _EDGES)
        means = np.array([(true[bins == b].mean(), found[bins == b].mean()) for b in np.unique(bins)])
        _diagonal(axes)
        axes.scatter(true, found, s=10, color=palette.colour(label), alpha=0.4, linewidths=0)
        axes.plot(*means.T, **palette.line(label))
        error = np.sqrt(np.mean((found - true) ** 2))
        axes.set_title(f"{palette.titles[label]}\nRMS error {error:.3f}", fontsize=10)
        axes.set_aspect("equal")
    figure.supxlabel("true probability of a lesion", fontsize=10)
    figure.supylabel("probability in the solver's draws", fontsize=10)
    put_title(figure, "Each dot is one lesion of one case, and the line joins their means", summaries[0])
    return figure


def running_variance(result: Result, label: str) -> NDArray[np.float64]:
    """Return the variance [K - 1, pixels] of the first 2, 3, ... finite draws of case 0, at seeded pixels."""
    store, parts = result.store, []
    for piece in store.finite_draws(label, 0, result.entries[label]["draws"]):
        flat = store.domain.view(piece.double()).flatten(1).numpy()
        parts.append(flat[:, stream(0, Purpose.PREVIEW).permutation(flat.shape[1])[:PIXELS]])
    values = np.concatenate(parts)
    values, k = values - values.mean(0), np.arange(2, len(values) + 1)[:, None]
    variance: NDArray[np.float64] = ((values**2).cumsum(0)[1:] - values.cumsum(0)[1:] ** 2 / k) / (k - 1)
    return variance


def convergence_figure(result: Result, palette: Palette) -> Figure | None:
    """Plot how single pixels' variances settle as K grows (the paper's Figure 17), for each solver."""
    curves = {k: running_variance(result, k) for k, entry in result.entries.items() if entry["per_case"][0]}
    finals = np.concatenate([curve[-1] for curve in curves.values()] or [[]])
    if not (finals > 0).any():
        return None
    figure, grid = grid_figure(len(curves), 4, (3, 2.5), 0.6, sharex=True, sharey=True)
    for axes, (label, curve) in zip(grid, curves.items(), strict=True):
        k, positive = np.arange(2, len(curve) + 2), np.where(curve > 0, curve, np.nan)
        axes.plot(k, positive, color=palette.colour(label), linewidth=0.7, alpha=0.7)
        axes.set_title(palette.titles[label], fontsize=10)
        axes.tick_params(labelbottom=True)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    grid[0].set_ylim(np.quantile(finals[finals > 0], 0.02) / 5, 5 * finals.max())
    log_axis(grid[0], "y")
    put_title(figure, f"{headline(result.summary)}\nsingle pixels of case 0", result.summary)
    figure.supxlabel("draws used, K", fontsize=10)
    figure.supylabel("variance of the first K draws", fontsize=10)
    return figure
