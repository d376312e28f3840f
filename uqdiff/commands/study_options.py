"""The options of `study`: the priors, runs and sweeps that it is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from uqdiff import configs
from uqdiff.commands.evaluate_options import EvaluatePlan, Preset, plan_evaluation
from uqdiff.commands.options import Assignments, CommonOptions, StrPath, read_assignments, read_config, split
from uqdiff.commands.sweep_options import SweepPlan, plan_sweep
from uqdiff.commands.train_options import TrainPlan, plan_training
from uqdiff.domains import domain_class
from uqdiff.runs.manifest import is_run, read_manifest
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import choose
from uqdiff.support.settings import Count, build, settings

TASKS = ("toy_identity", "toy_null", "ct", "ct_ood", "mri_x4", "mri_x8", "scatter_180", "scatter_360")


@settings
class StudyOptions(CommonOptions):
    """None leaves a value to the profile. `cases` and `draws` reach the toy only if the user sets them."""

    profile: str = "small"
    model: Literal["unet", "mixture"] | None = None
    size: int | None = None
    steps: Count | None = None
    tasks: tuple[str, ...] = TASKS
    sweeps: tuple[str, ...] = ("particles", "langevin")  # the tasks already hold the other comparisons
    solver: str | None = None
    preset: Preset = "tuned"
    precision: str | None = None
    cases: Count | None = None
    draws: Count | None = None
    batch: Count | None = None
    dry_run: bool = False


@dataclass(frozen=True)
class StudyPlan:
    options: StudyOptions
    priors: dict[str, TrainPlan]  # by domain
    runs: list[EvaluatePlan]
    sweeps: list[SweepPlan]
    out: Path


def plan_study(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> StudyPlan:
    options = build(
        StudyOptions, split(read_config(config) | read_assignments(assignments), flags, ())[0], ""
    )
    name = choose("profile", options.profile, configs.names("studies"))
    profile, out = configs.load("studies", name), options.out or Path("studies", name)
    common = {key: getattr(options, key) for key in ("device", "devices", "seed", "wandb")}
    priors: dict[str, TrainPlan] = {}
    if not options.tasks:
        raise UqdiffError("tasks is empty. Name at least one.")

    def data(dataset: str) -> Path | None:
        if options.data and not (options.data / dataset).is_dir():
            raise UqdiffError(f"--data has no folder {dataset}. Add it, or list fewer: --set tasks=[...].")
        return options.data and options.data / dataset

    def evaluation(task_name: str, cases: int, draws: int) -> dict[str, Any]:
        task = configs.load("tasks", task_name)
        own, domain = common | {"task": task_name, "batch": options.batch}, task["domain"]
        if domain_class(domain).has_true_prior:
            own |= {"cases": options.cases, "draws": options.draws}
            # A run that release 0.1 began goes on with the analytic prior that it has.
            if (
                is_run(run := out / "runs" / task_name)
                and read_manifest(run)["prior"]["source"] == "built-in"
            ):
                return own
            toy = {"task": domain, "profile": name, "steps": options.steps, "out": out / "priors" / domain}
            priors[domain] = plan_training(common | toy, None, None)
            return own | {"prior": priors[domain].out}
        if domain not in priors:
            training: dict[str, Any] = {
                "task": domain,
                "profile": name,
                "size": options.size,
                "steps": options.steps,
            }
            training |= {"model": options.model or profile["model"], "out": out / "priors" / domain}
            training["data"] = data(configs.load("priors", domain)["dataset"])
            priors[domain] = plan_training(common | training, None, None)
        own |= {
            "prior": priors[domain].out,
            "data": data(task["dataset"]),
            "precision": options.precision,
        }
        return own | {
            "preset": options.preset,
            "cases": options.cases or cases,
            "draws": options.draws or draws,
        }

    runs = []
    for task in dict.fromkeys(choose("task", task, TASKS) for task in options.tasks):
        own = evaluation(task, profile["cases"], profile["draws"]) | {
            "solver": options.solver or "all",
            "out": out / "runs" / task,
        }
        runs.append(plan_evaluation(own, None, None))
    sweeps = []
    for sweep in dict.fromkeys(choose("sweep", sweep, configs.names("sweeps")) for sweep in options.sweeps):
        if (task := configs.load("sweeps", sweep)["defaults"].get("task")) is None:
            raise UqdiffError(f"The sweep {sweep} spans tasks. In a study, list those under tasks.")
        if any(run.task.name == task for run in runs):
            own = evaluation(task, 1, profile["sweep_draws"]) | {"out": out / "sweeps" / sweep}
            sweeps.append(plan_sweep([sweep], own, None, None))
    return StudyPlan(options, priors, runs, sweeps, out)
