"""A stored case as the metrics need it, and the figures of its baseline and its exact posterior."""

import torch

from uqdiff.experiment import Experiment
from uqdiff.metrics.pixels import Z_95
from uqdiff.metrics.reference import ExactPosterior, Figures, Observation, Reference
from uqdiff.metrics.subspaces import by_band, subspace_figures
from uqdiff.store.run import Store


def load_reference(store: Store, experiment: Experiment, case: int) -> Reference:
    record, modality = store.record(case), experiment.modality
    arrays = {name: torch.from_numpy(v).double() for name, v in record.items() if v.dtype.kind == "f"}
    truth, directions = arrays.get("truth"), modality.directions(experiment.measurement)
    observation = held_out = exact = None
    if "measurement" in record:
        setup = experiment.setup(record)
        observation = Observation(setup.operator, arrays["measurement"], setup.sigma_y)
        if "held_out" in record:
            held_out = Observation(
                experiment.held_out_operator(record), arrays["held_out_measurement"], setup.sigma_y
            )
    if "exact_mean" in record:
        parts = (arrays[f"exact_{name}"] for name in ("mean", "variance", "observed"))
        exact = ExactPosterior(*parts, directions=arrays.get("exact_directions"))  # type: ignore[misc]
    return Reference(
        truth=truth,
        data_range=None if truth is None else modality.data_range(modality.view(truth)),
        view=modality.view,
        boxes=store.boxes(case),
        observation=observation,
        held_out=held_out,
        baseline=arrays.get("baseline"),
        directions=directions[1] if directions else None,
        exact=exact,
    )


def baseline_figures(reference: Reference) -> Figures:
    if reference.baseline is None:
        return {}
    return {
        name: float(value)
        for name, value in reference.accuracy(reference.view(reference.baseline[None])).items()
    }


def analytic_figures(reference: Reference, experiment: Experiment) -> Figures:
    """What endless exact draws would give, and the singular values that `variance_by_direction` goes with."""
    figures: Figures = {}
    if directions := experiment.modality.directions(experiment.measurement):
        figures["singular_values"] = directions[0].tolist()
    elif reference.spectral:
        figures["singular_values"] = [*by_band(reference.spectral.s), 0.0]
    if (exact := reference.exact) is None:
        return figures
    figures |= subspace_figures(exact.variance, exact.observed, exact.directions)
    if reference.view(exact.mean).shape == exact.mean.shape:  # magnitudes have no closed form
        figures["pixel_variance"] = float(exact.variance.mean())
        figures["interval_width"] = float(2 * Z_95 * exact.variance.sqrt().mean())
        of_mean = reference.accuracy(exact.mean[None])
        figures |= {f"{name}_of_mean": float(of_mean[name]) for name in ("psnr", "rmse") if name in of_mean}
    return figures


def reference_maps(reference: Reference) -> dict[str, torch.Tensor]:
    """The views that a panel shows beside the solvers'. A complex exact variance is that of one part."""
    images = {"truth": reference.truth, "baseline": reference.baseline}
    maps = {name: reference.view(image) for name, image in images.items() if image is not None}
    if exact := reference.exact:
        maps["exact_mean"] = reference.view(exact.mean)
        same = maps["exact_mean"].shape == exact.mean.shape
        maps["exact_variance"] = exact.variance if same else exact.variance.mean(0, keepdim=True)
    return maps
