"""Test solvers against true posteriors, and set their scorecards beside the built-in solvers'."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uqdiff.experiment.plan import (
    EvaluatePlan,
    Part,
    exams_of,
    listed_solvers,
    plan_evaluation,
    solver_presets,
)
from uqdiff.options import PRESETS, RELEASED_PRESETS, BenchmarkOptions, EvaluateOptions, preset_named
from uqdiff.support.declaring import Given, declared, gather
from uqdiff.support.errors import UqdiffError, choose
from uqdiff.support.files import digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BenchmarkPlan:
    options: BenchmarkOptions
    exams: dict[str, dict[str, EvaluatePlan]]  # by exam, then by part
    out: Path


def plan_benchmark(given: Given[BenchmarkOptions]) -> BenchmarkPlan:
    options, listed = given.options, listed_solvers(given)
    if options.solver is None and not listed:
        raise UqdiffError(
            "Name the solver to examine, as in --solver daps, --solver mine.py:Mine or --solver all."
        )
    # The presets keep the names that they were given, since those are in labels and in folders' names.
    presets = [
        choose("preset", name.strip(), [*PRESETS, *RELEASED_PRESETS]) for name in options.preset.split(",")
    ]
    own = {f"{group}.{key}": value for group, values in given.groups.items() for key, value in values.items()}
    spelling = ["tuned"] if presets == ["psnr"] else presets
    changed = f"-{digest(spelling, repr(own))[:8]}" if own or spelling != ["tuned"] else ""
    out = options.out or Path("scorecards", f"{options.suite}-seed{options.seed}{changed}")

    common = {name: value for name, value in given.said.items() if name in declared(EvaluateOptions)}
    common |= {"solver": listed if options.solver is None else options.solver}
    common |= {"seed": options.seed, "wandb": "disabled"}
    exams = {
        exam: {
            name: _plan_part(part | own, common | {"out": out / "runs" / name}, list(dict.fromkeys(presets)))
            for name, part in parts.items()
        }
        for exam, parts in exams_of(options.suite).items()
    }
    return BenchmarkPlan(options, exams, out)


def _plan_part(part: Part, flags: dict[str, Any], presets: list[str]) -> EvaluatePlan:
    """Each preset after the first adds the built-in solvers again, labelled as in `daps-posterior`."""
    plan = plan_evaluation(gather(EvaluateOptions, flags | {"preset": presets[0], "set": part}))
    named = [label for label in plan.selected if plan.choices[label].target == label and label != "exact"]
    for preset in presets[1:]:
        for name in named:
            label, values = f"{name}-{preset}", solver_presets(plan.task.name, preset_named(preset))
            plan.choices[label] = replace(plan.choices[name], label=label, preset=values.get(name, {}))
            plan.selected.append(label)
    return plan


def run_benchmark(plan: BenchmarkPlan) -> dict[str, Any]:
    """Return the contents of benchmark.json. Processes other than a cluster job's first return nothing."""
    from uqdiff.commands.evaluate import run_evaluation  # these import PyTorch
    from uqdiff.lightning.cluster import joined
    from uqdiff.reporting.publish import publish_benchmark, reserve_benchmark
    from uqdiff.reporting.scorecard import Scorecard

    with joined(plan.options.device) as team, team.claim(plan.out):
        if team.leads:
            reserve_benchmark(plan.out)
        folders: dict[str, dict[str, Path]] = {exam: {} for exam in plan.exams}
        for exam, parts in plan.exams.items():
            for name, evaluation in parts.items():
                log.info("\nThe exam %s", exam if name == exam else f"{exam}, {name}")
                folders[exam][name] = run_evaluation(evaluation, shown=False).path
        if not team.leads:
            return {}
        card = Scorecard.of_runs(folders, just_run=evaluation.selected)
        log.info("\n%s\n", card.text())
        return publish_benchmark(plan.out, card, plan.options)
