"""The reliability diagram for lesions: the probability that a solver gives each, against the true one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uqdiff.report.style import Palette, put_title
from uqdiff.runs.summary import entries_of

_COLUMNS = 4
_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9)  # between the bins of true probabilities


def reliability_figure(summaries: Sequence[Mapping[str, Any]]) -> Figure | None:
    """Plot every lesion of the runs, with one diagram for each solver. Without lesions there is no figure."""
    runs, pairs = [entries_of(summary) for summary in summaries], dict[str, list[Any]]()
    for label, entry in (item for entries in runs for item in entries.items()):
        for case in (case for case in entry["per_case"] if "lesion_probabilities" in case):
            both = zip(case["true_lesion_probabilities"], case["lesion_probabilities"], strict=True)
            pairs.setdefault(label, []).extend(both)
    if not pairs:
        return None
    palette, columns = Palette(runs), min(len(pairs), _COLUMNS)
    lines = math.ceil(len(pairs) / columns)
    figure = Figure(figsize=(max(2.7 * columns, 5) + 0.5, 2.8 * lines + 1), layout="constrained")
    grid = figure.subplots(lines, columns, squeeze=False, sharex=True, sharey=True).ravel()
    for axes, (label, points) in zip(grid, pairs.items(), strict=False):
        true, found = np.array(points).T
        bins = np.digitize(true, _EDGES)
        means = np.array([(true[bins == b].mean(), found[bins == b].mean()) for b in np.unique(bins)])
        axes.plot([0, 1], [0, 1], color="black", linestyle="--", linewidth=1)
        axes.scatter(true, found, s=10, color=palette.colour(label), alpha=0.4, linewidths=0)
        axes.plot(*means.T, **palette.line(label))
        error = np.sqrt(np.mean((found - true) ** 2))
        axes.set_title(f"{palette.titles[label]}\nRMS error {error:.3f}", fontsize=10)
        axes.set(aspect="equal", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for axes in grid[len(pairs) :]:
        axes.set_axis_off()
    figure.supxlabel("true probability of a lesion", fontsize=10)
    figure.supylabel("probability in the solver's draws", fontsize=10)
    put_title(figure, "Each dot is one lesion of one case, and the line joins their means", summaries[0])
    return figure
