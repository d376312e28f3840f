"""The options of `benchmark`, and the runs that its exams are made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from uqdiff import configs
from uqdiff.commands.evaluate_options import EvaluatePlan, Preset, plan_evaluation, solver_presets
from uqdiff.commands.options import Assignments, CommonOptions, StrPath, read_assignments, read_config, split
from uqdiff.commands.solver_options import SolverChoice
from uqdiff.commands.suites import Part, exams_of
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest
from uqdiff.support.names import choose
from uqdiff.support.settings import Count, build, settings


@settings
class BenchmarkOptions(CommonOptions):
    solver: Any = None
    suite: str = "quick"
    preset: str = "tuned"  # or several, with commas
    batch: Count | None = None
    ksd: bool = False


@dataclass(frozen=True)
class BenchmarkPlan:
    options: BenchmarkOptions
    suite: str
    exams: dict[str, dict[str, EvaluatePlan]]  # by exam, then by part
    out: Path


def plan_benchmark(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> BenchmarkPlan:
    from_file = read_config(config)
    from_file.pop("task.name", None)  # `tune` notes there where it chose the settings
    values, groups = split(from_file | read_assignments(assignments), flags, ("solver", "solvers"))
    options = build(BenchmarkOptions, values, "")
    listed = list(dict.fromkeys(key.split(".")[1] for key in from_file if key.startswith("solvers.")))
    if options.solver is None and not listed:
        raise UqdiffError(
            "Name the solver to examine, as in --solver daps, --solver mine.py:Mine or --solver all."
        )
    if options.data:
        raise UqdiffError("The benchmark makes its own cases. Leave out data.")
    suite = choose("suite", options.suite, configs.names("suites"))
    presets = [choose("preset", name.strip(), get_args(Preset)) for name in options.preset.split(",")]
    own = {f"{group}.{key}": value for group, given in groups.items() for key, value in given.items()}
    changed = f"-{digest(presets, repr(own))[:8]}" if own or presets != ["tuned"] else ""
    out = options.out or Path("scorecards", f"{suite}-seed{options.seed}{changed}")
    common = {key: getattr(options, key) for key in ("seed", "device", "devices", "batch", "ksd")}
    common |= {"solver": listed if options.solver is None else options.solver, "wandb": "disabled"}
    exams = {
        exam: {
            name: _plan_part(part | own, common | {"out": out / "runs" / name}, list(dict.fromkeys(presets)))
            for name, part in parts.items()
        }
        for exam, parts in exams_of(suite).items()
    }
    return BenchmarkPlan(options, suite, exams, out)


def _plan_part(part: Part, flags: dict[str, Any], presets: list[str]) -> EvaluatePlan:
    """Each preset after the first adds the built-in solvers again, labelled as in `daps-calibrated`."""
    plan = plan_evaluation(flags | {"preset": presets[0]}, None, part)
    named = [label for label in plan.selected if plan.choices[label].target == label and label != "exact"]
    for preset in presets[1:]:
        for name in named:
            label, values = f"{name}-{preset}", solver_presets(plan.task.name, preset).get(name, {})
            plan.choices[label] = SolverChoice(label, name, values, {})
            plan.selected.append(label)
    return plan
