"""Plan an evaluation: complete its options from a stored run, and choose its task and its solvers.

Names are checked before anything heavy is imported.
"""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from uqdiff import configs
from uqdiff.configs import BUILT_IN
from uqdiff.conformal.calibration import is_packaged, read_calibration
from uqdiff.experiment.solvers import Records, SolverChoice, select_solvers
from uqdiff.options import EvaluateOptions, ExperimentOptions, preset_named
from uqdiff.runs.manifest import PYTHON_OBJECT, Manifest, is_run, read_manifest
from uqdiff.solvers import SOLVERS
from uqdiff.support.checkpoint_settings import Assumed
from uqdiff.support.declaring import Given, Kept, declared
from uqdiff.support.errors import UqdiffError, choose
from uqdiff.support.settings import MAX_CASES, MAX_DRAWS, MAX_SIZE, build, plain, settings
from uqdiff.support.user_code import is_import_path, require_trusted

if TYPE_CHECKING:
    from uqdiff.tasks.presets import Task

log = logging.getLogger(__name__)

PATCH = "patch"
EXCHANGE = {"task.truth": "prior", "task.exchangeability": True}  # the settings of the exam `network`
_FOR_EXCHANGE = {"draws": 2, "tv": False}
_FILES_OF_PRIORS = ("prior.json", "checkpoint.ckpt", "model_index.json", "config.json", "unet")
Part = dict[str, Any]  # the options and settings of one run of a benchmark's suite
_Side = Annotated[int, Field(ge=1, le=MAX_SIZE)]


@settings
class PriorSettings(Assumed):
    """The `prior.*` settings, with those of `Assumed`.

    Args:
        check: Whether to refuse a network from elsewhere that fails to denoise a simple picture.
        shape: The [C, H, W] of a callable, a checkpoint or a built-in prior.
        range: The values of the data that a foreign network sees as -1 and 1.
        window: The HU that a foreign CT prior has as 0 and 1 in the data's units.
    """

    check: bool = True
    shape: tuple[_Side, _Side, _Side] | None = None
    range: tuple[float, float] | None = None
    window: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        Assumed.__post_init__(self)
        if any(ends and ends[0] >= ends[1] for ends in (self.range, self.window)):
            raise ValueError("range and window must be [low, high]")


@dataclass(frozen=True)
class EvaluatePlan:
    given: Given[EvaluateOptions]
    options: EvaluateOptions  # completed from the stored run
    task: "Task"
    prior: PriorSettings
    choices: dict[str, SolverChoice]  # by label: every built-in solver, and those that the user defined
    selected: list[str]
    optional: set[str]  # selected by `all` alone, so skipped where they do not apply
    stored: Manifest | None  # of the run that is continued or repeated
    noise_is_set: bool  # by the user or the stored run, and not just by the task's preset


def plan_evaluation(given: Given[EvaluateOptions], original: Path | None = None) -> EvaluatePlan:
    """What is left unsaid comes from the run `original`, or else from the run that `--out` names."""
    options, stored = given.options, None
    options = replace(options, **defaults_of_prior(options, given))
    if source := original or (options.out if options.out and is_run(options.out) else None):
        stored = read_manifest(source)
        if not stored.command:
            raise UqdiffError(
                f"{source} holds draws that other code made, which uqdiff cannot draw or add to."
            )
        if "task" in given.said and options.task != stored.task:
            stored = None  # its settings are another task's, and the run's identity will refuse this command
        else:
            options = _restored(given.said, stored, source)
    if options.calibration and not stored:
        options = _as_calibrated(options, given)
    if options.draws < 2:
        raise UqdiffError(f"--draws is {options.draws}, but a variance needs at least 2 draws.")
    return plan_from(given, options, stored)


def plan_from(
    given: Given[EvaluateOptions], options: EvaluateOptions, stored: Manifest | None = None
) -> EvaluatePlan:
    if options.draws > MAX_DRAWS or (options.cases or 0) > MAX_CASES:
        raise UqdiffError(f"The limits are {MAX_CASES} for --cases and {MAX_DRAWS} for --draws.")
    about, groups, command = configs.load("tasks", options.task), given.groups, stored and stored.command
    if any(getattr(options, option) is None for option in about.get("needs", ())):
        raise UqdiffError(f"The task {options.task} needs both --{' and --'.join(about['needs'])}.")

    records, asked = _records(stored, options.preset) if stored else {}, options.solver
    if asked is None:
        asked = listed_solvers(given) or (_nameable(stored, records, groups["solvers"]) if stored else "all")
    presets = solver_presets(options.task, options.preset, is_patch_for_ct(options, bool(stored)))
    choices, selected, optional = select_solvers(asked, groups["solvers"], groups["solver"], presets, records)
    earlier = {"shape": command.shape, "range": command.range, "window": command.window} if command else {}
    earlier |= command.assumed if command else {}
    prior = build(PriorSettings, earlier | groups["prior"], "prior.")

    from uqdiff.tasks.presets import load_task  # it imports PyTorch

    changes = groups["task"] if stored else _settings_for_prior(options, about) | groups["task"]
    if options.like and not stored:
        changes = {"held_out": 0} | changes
    task = load_task(options.task, changes, stored.task_settings if stored else None)
    if options.like and (options.measurement or task.acquisition.truth == "prior"):
        raise UqdiffError("--like simulates a scanner on --data. Leave out --measurement and task.truth.")
    if options.measurement and plain(task.acquisition).get("lesion_mm"):
        raise UqdiffError("Lesions cannot be inserted into a --measurement. Use --task ct or ct_measured.")
    if options.measurement and (options.data or task.acquisition.truth == "prior"):
        raise UqdiffError("--measurement has no ground truth. Leave out --data and task.truth.")
    noise_is_set = bool(stored) or "noise" in changes
    return EvaluatePlan(given, options, task, prior, choices, selected, optional, stored, noise_is_set)


def _restored(said: Mapping[str, Any], stored: Manifest, path: Path) -> EvaluateOptions:
    """Return the options `said`, with the run's own in place of those that are left out."""
    if "data" in said or "measurement" in said:  # they exclude each other
        said = {"data": None, "measurement": None, **said}
    kinds = declared(EvaluateOptions, Kept.REQUEST, Kept.IDENTITY, Kept.INPUT).keys() - {"solver"}
    restored = {name: value for name, value in stored.options.items() if name in kinds and name not in said}
    for name in (name for name, value in restored.items() if value == PYTHON_OBJECT):
        raise UqdiffError(f"The manifest of {path} cannot name its {name}. Give that {name} again.")
    for name, value in restored.items():
        require_trusted(value, f"--{name}")
    return build(EvaluateOptions, restored | dict(said), "")


def listed_solvers(given: Given[Any]) -> list[str]:
    """List the solvers of the config file. Without --solver, those are the ones that run."""
    return list(dict.fromkeys(key.split(".")[1] for key in given.from_file if key.startswith("solvers.")))


def solver_presets(task: str, preset: str, for_patch: bool = False) -> dict[str, Any]:
    """Return the settings that `preset` gives each built-in solver on a task, by the solver's name."""
    about = configs.load("tasks", task)
    if for_patch and preset != "published":
        return configs.load(preset, "ct_patch")
    name = about["published" if preset == "published" else "presets"]
    if name not in configs.names(preset):
        lack = "The paper gives no" if preset == "published" else f"There are no {preset}"
        raise UqdiffError(f"{lack} settings for {task}. Leave out --preset.")
    return configs.load("psnr", about["presets"]) | configs.load(preset, name)


def _as_calibrated(options: EvaluateOptions, given: Given[EvaluateOptions]) -> EvaluateOptions:
    """A calibration holds for one K and for whole measurements, so those become the defaults.

    A measurement takes its typical grid error, and a simulation its grid. A packaged one brings its views.
    """
    assert options.calibration
    calibration, task = read_calibration(options.calibration), given.groups["task"]
    draws, scanner = calibration.setup.get("K"), calibration.setup.get("task", {})
    if options.measurement:
        task.setdefault("held_out", 0)
    if options.measurement and calibration.grid_error and _is_ct(options):
        task.setdefault("grid_error", calibration.grid_error)
    if _is_ct(options) and not options.measurement:
        task.setdefault("finer", scanner.get("finer", 1))
    if is_packaged(options.calibration) and _is_ct(options):
        task.setdefault("views", scanner["views"])
    return options if "draws" in given.said or not isinstance(draws, int) else replace(options, draws=draws)


def _is_ct(options: EvaluateOptions) -> bool:
    return (
        bool(configs.load("tasks", options.task)["acquisition"].endswith("CT")) and options.operator is None
    )


def is_built_in(prior: object) -> bool:
    """Tell whether `--prior` names a built-in prior. A folder of that name comes first."""
    names = [*configs.names("references"), *configs.names("trained")]
    if not isinstance(prior, str) or prior.removeprefix(BUILT_IN) not in names:
        return False
    if prior in configs.names("trained") and Path(prior).is_dir():  # such as a user's folder of chest scans
        return not any(Path(prior, name).exists() for name in _FILES_OF_PRIORS)
    return prior.startswith(BUILT_IN) or not Path(prior).exists()


def _about_prior(prior: Any) -> dict[str, Any]:
    """Return the presets of a built-in prior, given by its name or as `load_prior` returned it."""
    address = BUILT_IN + prior.removeprefix(BUILT_IN) if is_built_in(prior) else None
    if name := configs.trained_name(address or getattr(getattr(prior, "origin", None), "address", None)):
        return configs.load("trained", name) | {"model": PATCH}
    return configs.load("references", address.removeprefix(BUILT_IN)) if address else {}


def defaults_of_prior(options: ExperimentOptions, given: Given[Any]) -> dict[str, Any]:
    """Return the options that the prior chooses, of those that the user left unsaid."""
    about, said = _about_prior(options.prior), {*given.said}
    defaults = about.get("defaults", {}) | ({"task": about["task"]} if "task" in about else {})
    if given.groups["task"].get("exchangeability"):
        defaults |= _FOR_EXCHANGE | {"cases": None}
    if listed_solvers(given) or given.groups["solvers"]:
        said.add("solver")
    if said & {"slices", "measurement"}:
        said.add("cases")
    task = options.task if "task" in said else defaults.get("task", options.task)
    if is_patch_for_ct(replace(options, task=task), is_stored=False):
        defaults["preset"] = "posterior"
    return {name: value for name, value in defaults.items() if name not in said}


def is_patch_for_ct(options: ExperimentOptions, is_stored: bool) -> bool:
    """Tell whether the presets for patch networks on CT apply, without loading anything."""
    task, prior = configs.load("tasks", options.task), options.prior
    if prior is None and not is_stored:
        prior = Path("priors", task["domain"])
    if _about_prior(prior).get("presets") == "ct":
        return False
    kind = _about_prior(prior).get("model") or getattr(getattr(prior, "model", None), "kind", None)
    if kind is None and isinstance(prior, str | PathLike):
        with suppress(OSError, ValueError, LookupError, TypeError):  # loading it will say what is wrong
            kind = json.loads((Path(prior).expanduser() / "prior.json").read_bytes())["model"]
    return bool(kind == PATCH and task["presets"] == "ct")


def _settings_for_prior(options: EvaluateOptions, task: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task settings under which a built-in prior is a hard test. They are for simulated scans."""
    if not is_built_in(options.prior) or options.measurement or options.operator:
        return {}
    hard = _about_prior(options.prior).get("settings", {})
    usable = {*task["task"], *(() if options.data else ["truth"])}
    return {key: value for key, value in hard.items() if key in usable}


def _nameable(stored: Manifest, records: Records, by_label: Mapping[str, Any]) -> list[str]:
    """List the run's solvers, without those that cannot be made again unless there are no others."""
    names = {label: records[label]["solver"] for label in stored.asked}
    objects = [label for label, name in names.items() if not (name in SOLVERS or is_import_path(name))]
    objects = [label for label in objects if f"{label}.solver" not in by_label]
    others = [label for label in stored.asked if label not in objects]
    if objects and others:
        log.warning(
            "The manifest cannot name the code of %s. To draw with it, give it again.", ", ".join(objects)
        )
    return others or objects


def _records(stored: Manifest, preset: str) -> Records:
    """Asking for another preset than the run's is a statement about each solver's settings."""
    command = stored.command
    assert command
    changes = {} if preset == preset_named(stored.options["preset"]) else {"settings": None}
    return {
        label: record | {"solver": command.located(record["solver"])} | changes
        for label, record in command.solvers.items()
    }


def exams_of(suite: str) -> dict[str, dict[str, Part]]:
    """Return a suite's exams by name, each with its parts by name."""
    exams = configs.load("suites", suite)
    included = exams.pop("includes", None)
    for part in (part for parts in exams.values() for part in parts.values()):
        part["prior"] = BUILT_IN + part["prior"]
    return (exams_of(included) if included else {}) | exams


def chosen_exams(exams: dict[str, dict[str, Part]], names: str | None) -> dict[str, dict[str, Part]]:
    """Keep the exams that `--exam` names, in the suite's order."""
    chosen = (
        {choose("exam", name.strip(), exams) for name in names.split(",")} if names is not None else exams
    )
    return {exam: parts for exam, parts in exams.items() if exam in chosen}


def parts_of(suite: str, names: str | None = None) -> dict[str, Part]:
    """Return the parts of a suite's exams by name: of all of them, or of those in `names`."""
    exams = chosen_exams(exams_of(suite), names)
    return {name: part for parts in exams.values() for name, part in parts.items()}
