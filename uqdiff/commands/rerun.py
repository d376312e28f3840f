"""Repeat a run from its manifest, and compare the draws."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uqdiff.commands.evaluate import run_evaluation
from uqdiff.commands.evaluate_options import plan_evaluation
from uqdiff.commands.stored import StoredCommand
from uqdiff.runs.run import Run
from uqdiff.runs.store import Store
from uqdiff.support.errors import UqdiffError

log = logging.getLogger(__name__)


def run_again(path: Path, flags: Mapping[str, Any]) -> Run:
    stored, original = StoredCommand(path), Store(path)
    beside = path.resolve().with_name(f"{path.resolve().name}-rerun")
    plan = plan_evaluation(
        {**flags, "out": beside if flags["out"] is None else flags["out"]}, None, None, stored
    )
    if plan.options.out and plan.options.out.resolve() == path.resolve():
        raise UqdiffError(
            f"--out is the run itself. Give another folder, or resume it: evaluate --out {path}"
        )
    run = run_evaluation(plan, original)
    for label in plan.selected:
        if draws := original.chunks(label).complete(original.draws):
            gap = max(
                _largest_gap(Run(path).samples(label, i), run.samples(label, i)[:draws])
                for i in range(run.cases)
            )
            log.info(
                "%s: the draws differ from those in %s by at most %.2g, in the data's units.",
                label,
                path,
                gap,
            )
    return run


def _largest_gap(old: Any, new: Any) -> float:
    """A draw that diverged in only one of the runs is infinitely far off."""
    return float(np.nan_to_num(np.abs(old - new)).max()) if (np.isnan(old) == np.isnan(new)).all() else np.inf
