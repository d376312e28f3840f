"""How much time and disk the unfinished part of a study needs, from a timed pass of each model."""

import math
import time
from dataclasses import dataclass

import torch

from uqdiff.commands.evaluate_options import EvaluatePlan
from uqdiff.commands.study_options import StudyPlan
from uqdiff.commands.train_options import TrainPlan
from uqdiff.domains import Toy
from uqdiff.priors.base import Model, Network
from uqdiff.priors.counting import CountingDenoiser
from uqdiff.priors.loaders.folder import INFO, MODELS
from uqdiff.priors.memory import images_per_pass
from uqdiff.priors.toy import ToyPrior
from uqdiff.runs.manifest import is_run
from uqdiff.runs.store import Store
from uqdiff.support.devices import choose_device
from uqdiff.support.settings import build

# In forward passes. A solver's own steps outweigh a mixture's pass, and add little to a network's.
_STEP, _NETWORK_STEP, _BACKWARD, _TRAINING_STEP = 3.0, 1.1, 1.2, 3.0
_FIXED_SECONDS = 20  # of a fit or a run: data, factorisations, scores and figures
_FIXED_BYTES = 10e6


@dataclass(frozen=True)
class Cost:
    name: str
    seconds: float
    size: float  # bytes


def estimate(plan: StudyPlan) -> list[Cost]:
    models: dict[str, Model] = {name: _untrained(prior) for name, prior in plan.priors.items()}
    models.setdefault(Toy.name, ToyPrior())
    precision = plan.options.precision or "fp32"
    device = choose_device(plan.options.device)
    passes = {name: _seconds_per_pass(model, precision, device) for name, model in models.items()}
    # Processes on a CPU share the cores that the timed pass had.
    workers = plan.options.devices if device.type == "cuda" else 1
    costs = [_training(prior, models[m], passes[m]) for m, prior in plan.priors.items()]
    for run in (*plan.runs, *(point.plan for sweep in plan.sweeps for point in sweep.points)):
        costs.append(
            _evaluation(run, plan, models[run.task.domain.name], passes[run.task.domain.name], workers)
        )
    return costs


def _untrained(plan: TrainPlan) -> Model:
    cls, config = MODELS[plan.kind]
    return cls(plan.domain.shape(plan.size), build(config, plan.model, "model."))


@torch.no_grad()
def _seconds_per_pass(model: Model, precision: str, device: torch.device) -> float:
    """Time a pass of the model, for one image."""
    denoiser = CountingDenoiser(model.to(device), precision if isinstance(model, Network) else "fp32")
    x, times = torch.randn(images_per_pass(model, False, device), *model.shape, device=device), []
    for _ in range(3):
        started = time.perf_counter()
        denoiser(x, 1.0).cpu()
        times.append(time.perf_counter() - started)
    model.cpu()
    return min(times) / len(x)


def _training(plan: TrainPlan, model: Model, seconds: float) -> Cost:
    """An unfinished training counts whole."""
    name = f"priors/{plan.domain.name}"
    if (plan.out / INFO).exists():
        return Cost(name, 0, 0)
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    if not isinstance(model, Network):
        return Cost(name, _FIXED_SECONDS, size)
    images = plan.train["steps"] * plan.train["batch"] / plan.options.devices
    return Cost(name, _FIXED_SECONDS + images * _TRAINING_STEP * seconds, 5 * size)


def _evaluation(plan: EvaluatePlan, study: StudyPlan, model: Model, seconds: float, workers: int) -> Cost:
    out, draws = plan.options.out, plan.options.draws
    assert out
    store, passes, rows = Store(out) if is_run(out) else None, 0.0, 0
    for label in plan.selected:
        if label == "exact" and isinstance(model, Network):
            continue
        solver, missing = plan.choices[label].make(), draws * (plan.options.cases or plan.task.cases)
        if store:
            missing = sum(map(len, store.chunks(label, plan.options.cases).missing(draws)))
        rows += missing
        passes += missing * solver.calls(None) * (1 + _BACKWARD * solver.backward_passes)
    step = _NETWORK_STEP if isinstance(model, Network) else _STEP
    return Cost(
        out.relative_to(study.out).as_posix(),
        bool(rows) * _FIXED_SECONDS + passes * step * seconds / workers,
        bool(rows) * _FIXED_BYTES + 4 * rows * math.prod(model.shape),
    )
