"""Test solvers on a suite of problems or on a user's prior, and write their scorecards."""

import logging
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqdiff.experiment.plan import (
    EXCHANGE,
    EvaluatePlan,
    Part,
    chosen_exams,
    exams_of,
    is_patch_for_ct,
    listed_solvers,
    plan_evaluation,
    solver_presets,
)
from uqdiff.options import NETWORK, PRESETS, RELEASED_PRESETS, BenchmarkOptions, EvaluateOptions, preset_named
from uqdiff.support.declaring import Given, declared, gather
from uqdiff.support.errors import UqdiffError, choose
from uqdiff.support.files import digest

if TYPE_CHECKING:
    from uqdiff.reporting.notebook import BenchmarkResults

log = logging.getLogger(__name__)

_ONLY_WITH_PRIOR = ("task", "size", "operator", "data", "precision")


@dataclass(frozen=True)
class BenchmarkPlan:
    options: BenchmarkOptions
    exams: dict[str, dict[str, EvaluatePlan]]  # by exam, then by part
    out: Path


def plan_benchmark(given: Given[BenchmarkOptions]) -> BenchmarkPlan:
    options, listed = given.options, listed_solvers(given)
    if options.prior is None and "task.name" in given.from_file and "task" not in given.flags:
        # `tune` notes in its file where it chose the settings. The suite's exams have their own tasks.
        given = replace(given, said={name: value for name, value in given.said.items() if name != "task"})
    if options.solver is None and not listed:
        raise UqdiffError(
            "Name the solver to examine, as in --solver daps, --solver mine.py:Mine or --solver all."
        )
    # The presets keep the names that they were given, since those are in labels and in folders' names.
    presets = [
        choose("preset", name.strip(), [*PRESETS, *RELEASED_PRESETS]) for name in options.preset.split(",")
    ]
    own = {f"{group}.{key}": value for group, values in given.groups.items() for key, value in values.items()}
    sizes = {name: value for name in ("cases", "draws") if (value := getattr(options, name)) is not None}
    exams = _exams(given, own)

    common = {name: value for name, value in given.said.items() if name in declared(EvaluateOptions)}
    common.pop("preset", None)
    common |= {"solver": listed if options.solver is None else options.solver}
    common |= {"seed": options.seed, "wandb": "disabled", "out": None}
    if options.prior is None or "preset" in given.said:  # else the prior may choose
        common["preset"] = presets[0]

    if options.out:
        out = options.out
    elif options.prior is not None:
        first = _plan_part(exams[NETWORK][NETWORK] | own, common, [])
        out = _folder_for_prior(first, [presets, repr(own), sizes])
    else:
        spelling = ["tuned"] if presets == ["psnr"] else presets
        changes = [spelling, repr(own), *([sizes] if sizes else [])]
        ending = f"-{digest(*changes)[:8]}" if own or sizes or spelling != ["tuned"] else ""
        out = Path("scorecards", f"{options.suite}-seed{options.seed}{ending}")

    further = list(dict.fromkeys(presets))[1:]
    plans = {
        exam: {
            name: _plan_part(part | own, common | {"out": out / "runs" / name}, further)
            for name, part in parts.items()
        }
        for exam, parts in exams.items()
    }
    return BenchmarkPlan(options, _with_solvers(plans), out)


def _exams(given: Given[BenchmarkOptions], settings: dict[str, Any]) -> dict[str, dict[str, Part]]:
    """Return the exams to run. With a prior, that is the exam `network` on it."""
    options = given.options
    if options.prior is None:
        said = [f"--{name}" for name in _ONLY_WITH_PRIOR if given.said.get(name) is not None]
        for name in said + [key for key in settings if key.startswith(("task.", "prior."))]:
            raise UqdiffError(f"{name} needs --prior. The suite's exams have their own tasks and priors.")
        exams = exams_of(options.suite)
    elif options.suite != "quick":
        raise UqdiffError(f"With --prior, only the exam {NETWORK} is run. Leave out --suite.")
    elif changed := [key for key, value in EXCHANGE.items() if settings.get(key, value) != value]:
        raise UqdiffError(
            f"The exam {NETWORK} draws its ground truths from the prior. Leave out {changed[0]}."
        )
    else:
        exams = {NETWORK: {NETWORK: {"task": "ct", **EXCHANGE}}}
    for part in (part for parts in exams.values() for part in parts.values()):
        if (options.cases or 0) > part.get("task.pool", 0):
            part.pop("task.pool", None)
    return chosen_exams(exams, options.exam)


def _plan_part(part: Part, flags: dict[str, Any], further_presets: list[str]) -> EvaluatePlan:
    """Each further preset adds the built-in solvers again, labelled as in `daps-posterior`."""
    plan = plan_evaluation(gather(EvaluateOptions, flags | {"set": part}))
    named = [label for label in plan.selected if plan.choices[label].target == label and label != "exact"]
    for preset in further_presets:
        values = solver_presets(plan.task.name, preset_named(preset), is_patch_for_ct(plan.options, True))
        for name in named:
            label = f"{name}-{preset}"
            plan.choices[label] = replace(plan.choices[name], label=label, preset=values.get(name, {}))
            plan.selected.append(label)
            plan.optional.update([label] if name in plan.optional else [])
    return plan


def _folder_for_prior(plan: EvaluatePlan, settings: list[Any]) -> Path:
    """Name the folder after the prior's weights, so that a retrained prior gets another."""
    from uqdiff.experiment.inputs import hash_of_inputs  # it imports PyTorch

    name = digest(hash_of_inputs(plan), *settings)[:8]
    return Path("scorecards", f"{NETWORK}-{plan.task.name}-seed{plan.options.seed}-{name}")


def _with_solvers(exams: dict[str, dict[str, EvaluatePlan]]) -> dict[str, dict[str, EvaluatePlan]]:
    """Leave the exact sampler out of the exam `network`, unless it was named for that exam alone."""
    if (plan := exams.get(NETWORK, {}).get(NETWORK)) and (len(exams) > 1 or "exact" in plan.optional):
        plan.selected[:] = [label for label in plan.selected if label != "exact"]
    return {exam: parts for exam, parts in exams.items() if all(one.selected for one in parts.values())}


def run_benchmark(plan: BenchmarkPlan) -> "BenchmarkResults":
    """Return the contents of benchmark.json. Processes other than a cluster job's first return nothing."""
    from uqdiff.commands.evaluate import run_evaluation  # these import PyTorch
    from uqdiff.lightning.cluster import joined
    from uqdiff.reporting.notebook import BenchmarkResults
    from uqdiff.reporting.publish import publish_benchmark, reserve_benchmark
    from uqdiff.reporting.scorecard import Scorecard
    from uqdiff.reporting.scorecard_views import as_text

    with joined(plan.options.device) as team, team.claim(plan.out):
        if team.leads:
            reserve_benchmark(plan.out)
        folders: dict[str, dict[str, Path]] = {}
        just_run: set[str] = set()
        for exam, parts in plan.exams.items():
            for name, evaluation in parts.items():
                log.info("\nThe exam %s", exam if name == exam else f"{exam}, {name}")
                if exam == NETWORK and len(plan.exams) > 1:
                    evaluation = _without_failing_solvers(evaluation)
                if evaluation.selected:
                    folders.setdefault(exam, {})[name] = run_evaluation(evaluation, shown=False).path
                just_run.update(evaluation.selected)
        if not team.leads:
            return BenchmarkResults()
        card = Scorecard.of_runs(folders, just_run, with_built_in=plan.options.prior is None)
        log.info("\n%s\n", as_text(card))
        return publish_benchmark(plan.out, card, plan.options)


def _without_failing_solvers(plan: EvaluatePlan) -> EvaluatePlan:
    """A user's solver that cannot run on a network, as one built on the reference, keeps its other exams."""
    from uqdiff.experiment.inputs import Inputs  # it imports PyTorch

    selected, inputs = list(plan.selected), cache(partial(Inputs, plan, quiet=True))
    for label in (label for label in plan.selected if not plan.choices[label].built_in):
        try:
            inputs().try_out(plan.choices[label].make())
        except Exception as error:  # the user's code
            hint = f"A network has no problem.reference. --exam {NETWORK} shows the whole error."
            log.warning("%s is left out of this exam, since it fails with %r. %s", label, error, hint)
            selected.remove(label)
    return replace(plan, selected=selected)
