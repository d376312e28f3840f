"""Choose solver settings on validation cases, and write them as a config file."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from uqdiff import configs
from uqdiff.experiment.plan import EvaluatePlan, defaults_of_prior, parts_of, plan_from
from uqdiff.options import EvaluateOptions, ExperimentOptions, TuneOptions
from uqdiff.runs.manifest import anonymous_source
from uqdiff.support import VERSION
from uqdiff.support.declaring import Given, declared, gather
from uqdiff.support.errors import UqdiffError, canonical, choose, quoted
from uqdiff.support.files import digest, write_text
from uqdiff.support.stamp import Stamp

log = logging.getLogger(__name__)

DISTANCE = "distance"
_FOR_DISTANCE = {"draws": 40, "passes": 150}  # unless the user gives others
_EXCHANGE_CASES = 96
_SUITE_DECIDES = ("task", "prior", "data", "operator")

if TYPE_CHECKING:
    from uqdiff.experiment.inputs import Inputs
    from uqdiff.metrics.table import Metric


@dataclass(frozen=True)
class TunePlan:
    options: TuneOptions
    evaluations: list[EvaluatePlan]  # one, or one for each part of a suite
    spaces: dict[str, dict[str, list[Any]]]  # by label, then by hyperparameter
    task: dict[str, Any]  # the user's own task settings
    config: Path  # to write


def plan_tuning(given: Given[TuneOptions]) -> TunePlan:
    options, groups, task = given.options, given.groups, dict(given.groups["task"])
    chosen = defaults_of_prior(options, given) if not options.suite else {}
    options = replace(options, **{name: chosen[name] for name in chosen.keys() & {"task", "preset"}})
    if options.suite and "metric" not in given.said:
        options = replace(options, metric=DISTANCE)
    if is_distance := isinstance(options.metric, str) and canonical(options.metric) == DISTANCE:
        options = replace(options, **{k: v for k, v in _FOR_DISTANCE.items() if k not in given.said})
    if task.pop("split", "validation") != "validation":
        raise UqdiffError("Tuning runs on validation cases. Leave out task.split.")
    if options.exam and not options.suite:
        raise UqdiffError("--exam chooses among the exams of a suite. Add --suite quick.")
    if options.suite and (not is_distance or task or groups["prior"] or given.said.keys() & _SUITE_DECIDES):
        raise UqdiffError("--suite tunes for distance on its own tasks and priors. Leave those options out.")

    shared, plans = {name: getattr(options, name) for name in declared(ExperimentOptions)}, []
    for part in parts_of(options.suite, options.exam).values() if options.suite else [{}]:
        exam = gather(EvaluateOptions, {"set": part})
        fixed = exam.said | {"draws": options.draws, "cases": options.cases or exam.options.cases}
        if part.get("task.exchangeability"):  # it takes its power from many cases, and not from many draws
            fixed |= {"draws": exam.options.draws, "cases": _EXCHANGE_CASES}
        own = {"task": exam.groups["task"] | task | {"split": "validation"}}
        own |= {"prior": exam.groups["prior"] | groups["prior"]}
        told = replace(exam, groups=groups | own, from_file=given.from_file)
        plans.append(plan_from(told, EvaluateOptions(**shared | fixed)))
    spaces = _spaces(plans[0], groups["search"], "posterior" if is_distance else "psnr")
    out = options.out or Path("tuned", options.suite or options.task)
    config = out if out.suffix in (".yaml", ".yml") else out / "config.yaml"
    return TunePlan(options, plans, spaces, task, config)


def _spaces(plan: EvaluatePlan, own: dict[str, Any], group: str) -> dict[str, dict[str, list[Any]]]:
    """Return the ranges to search for each solver: the user's `own`, or else those in configs/<group>."""
    if own and len(plan.selected) > 1:
        raise UqdiffError(f"search.{next(iter(own))} needs a single --solver.")
    for name, space in own.items():
        _check_space(name, space)
    spaces = {}
    for label in plan.selected:
        choice = plan.choices[label]
        usual = configs.load(group, "search").get(choice.name, {}) if choice.built_in else {}
        if space := own or {name: space for name, space in usual.items() if name not in choice.overrides}:
            spaces[label] = space
        elif label not in plan.optional:
            raise UqdiffError(
                f"{label} has nothing to tune. Name a range, as in --set search.steps=[10,100]."
            )
    return spaces


def _check_space(name: str, space: Any) -> None:
    if not isinstance(space, list | tuple) or len(space) < 2:
        raise UqdiffError(f"search.{name} must be [low, high] or a list of choices, not {space!r}.")
    if len(space) == 2 and all(type(end) in (int, float) for end in space) and not space[0] < space[1]:
        raise UqdiffError(f"search.{name} is {space}, which must be [low, high].")


def run_tuning(plan: TunePlan) -> Path:
    from uqdiff.experiment.inputs import Inputs  # these import PyTorch
    from uqdiff.experiment.placement import Placement
    from uqdiff.experiment.search import HEADING, Objective, Search, TrialLog

    options, evaluation = plan.options, plan.evaluations[0]
    metric, revision = _metric_of(options)
    known = {label: evaluation.choices[label].make() for label in evaluation.selected}
    inputs = [Inputs(one) for one in plan.evaluations]
    labels = [label for label in inputs[0].applicable(known) if label in plan.spaces]
    how = _method(plan, inputs, options.metric if revision is None else metric.name)
    trial_log, objective = TrialLog(plan.config, how), Objective(metric, inputs, options.passes)
    cases = [Placement(one, {}, []).identity(one.selection).of_run(one.count) for one in inputs]
    config: dict[str, Any] = {} if options.suite else {"task": {"name": evaluation.task.name, **plan.task}}
    config["solvers"] = {}
    for label in labels:
        choice, described = evaluation.choices[label], known[label].describe()
        identity = digest(
            VERSION, metric.name + (revision or ""), [options.draws, options.passes], cases, described
        )
        search = Search(choice, described["hyperparameters"], plan.spaces[label], objective, options)
        trials = search.run(trial_log, identity)
        scored = [trial for trial in trials if trial["value"] is not None]
        if not scored:
            log.warning(
                "%s: every trial diverged, was refused or was over budget, so it has no settings.", label
            )
            continue
        best = min(scored, key=lambda trial: metric.loss(trial["value"]))
        first = "no result" if trials[0]["value"] is None else f"{trials[0]['value']:.4g}"
        change = f"{how['metric']} went from {first} to {best['value']:.4g}"
        log.info("%s: %s, with %s", label, change, best["settings"])
        how.setdefault("scores", {})[label] = {"first": trials[0]["value"], "best": best["value"]}
        named = {"solver": choice.target} if isinstance(choice.target, str) and choice.target != label else {}
        config["solvers"][label] = named | choice.preset | choice.overrides | best["settings"]
        header = yaml.safe_dump({HEADING: how}, sort_keys=False)
        comment = "".join(f"# {line}\n" for line in header.splitlines())
        with Stamp(plan.config.parent, f"tune-{plan.config.stem}").renewed() as folder:
            write_text(folder / plan.config.name, comment + yaml.safe_dump(config, sort_keys=False))
    trial_log.keep_only(labels)
    if not config["solvers"]:
        raise UqdiffError("No trial gave a result. Narrow the ranges with --set search.<name>=[low,high].")
    log.info("Use the settings with: --config %s", quoted(plan.config))
    return plan.config


def _metric_of(options: TuneOptions) -> "tuple[Metric, str | None]":
    """Return the metric to optimise, and its revision if it is not built in."""
    from uqdiff.metrics.extra import load_extras  # these import PyTorch
    from uqdiff.metrics.table import METRICS, built_in_metrics
    from uqdiff.support.devices import choose_device

    if len(extras := load_extras(options.metric, choose_device(options.device))) > 1:
        raise UqdiffError(f"Tuning takes one metric, not {' and '.join(extras)}.")
    for extra in extras.values():
        if extra.higher_is_better is None:
            log.warning(
                "%s does not say which is better, so it is minimised. Set its attribute higher_is_better.",
                extra.name,
            )
        return replace(extra.row, best=extra.row.best or "min"), extra.revision
    metrics = built_in_metrics()
    metric = metrics[choose("metric", str(options.metric), metrics)]
    can_be_computed = metric.function or metric.ratio or metric is METRICS[DISTANCE]
    if not (metric.best and can_be_computed):
        cure = "For the spread, use crps or spread_over_error."
        raise UqdiffError(
            f"Tuning cannot aim at {options.metric}, since a trial has no best value of it. {cure}"
        )
    return metric, None


def _method(plan: TunePlan, inputs: "list[Inputs]", metric: str) -> dict[str, Any]:
    options = plan.options
    how: dict[str, Any] = {"metric": metric, "trials": options.trials}
    how |= {"cases": sum(one.count for one in inputs), "draws": options.draws}
    data = anonymous_source(inputs[0].selection.source, inputs[0].selection.synthetic)
    how |= {"data": data, "prior": inputs[0].prior.origin.source, "seed": options.seed}
    if options.suite:
        how |= {"data": f"validation cases of the {options.suite} suite", "prior": "those of its exams"}
        how |= {"exams": options.exam} if options.exam else {}
    return how | ({"passes": options.passes} if options.passes else {})
