"""Train or fit a prior and save it."""

import logging
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from uqdiff.commands.train_options import TrainPlan
from uqdiff.datamodules.base import ImageDataModule
from uqdiff.datamodules.batches import StepBatches
from uqdiff.datamodules.catalogue import open_dataset
from uqdiff.errors import UqdiffError
from uqdiff.files import claimed, digest, read_versioned
from uqdiff.lightning.monitor import CHECKPOINT, AtomicCheckpoints, TrainingMonitor
from uqdiff.lightning.trainer import check_devices, make_trainer
from uqdiff.lightning.training import DenoiserTraining, TrainConfig
from uqdiff.modalities import MODALITIES
from uqdiff.priors.base import Model, Network
from uqdiff.priors.fit import fit_mixture
from uqdiff.priors.folder import FORMAT, INFO, MODELS, Prior, save_prior
from uqdiff.priors.mixture import Mixture, MixtureConfig
from uqdiff.report.pictures import contact_sheet
from uqdiff.report.tracking import Tracker
from uqdiff.settings import build, differences, plain

log = logging.getLogger(__name__)

FIT_IMAGES, HELD_OUT_IMAGES = 2048, 512
# These may change when training is resumed: they alter no step.
_FREE = {"steps", "every", "microbatch", "validation_images", "preview_images"}


def run_training(plan: TrainPlan) -> Path:
    cls, config_type = MODELS[plan.kind]
    model_config, train = build(config_type, plan.model, "model."), build(TrainConfig, plan.train, "train.")
    options, modality = plan.options, MODALITIES[plan.modality]
    check_devices(options.devices)
    if options.devices > train.batch:
        raise UqdiffError(f"--devices is {options.devices}, more than train.batch = {train.batch}.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(options.seed)
        model = cls((modality.channels, plan.size, plan.size), model_config)

    data = open_dataset(plan.dataset, options.data, plan.size, plan.data)
    data.prepare_data()
    split = data.split
    log.info("Training on %d images.", len(data.training_set))
    if split.training:
        counts = map(len, (split.training, split.validation, split.test))
        log.info("Patients: %d for training, %d for validation, %d left for testing.", *counts)
    recipe = {
        "task": plan.modality,
        "model": {"name": plan.kind, **plain(model_config)},
        "size": plan.size,
        "seed": options.seed,
        "data": plain(plan.data),
        "images": digest(
            split.training, len(data.training_set), data.training_set.evenly(256).numpy().tobytes()
        ),
    }
    if isinstance(model, Network):
        recipe["train"] = {key: value for key, value in plain(train).items() if key not in _FREE}
    tracker = Tracker(
        options.wandb,
        plan.out,
        id=digest(recipe, str(plan.out.absolute())),
        name=f"train-{plan.modality}-{plan.kind}",
        job_type="train",
        tags=["synthetic"] if data.synthetic else [],
        config=recipe | {"synthetic": data.synthetic},
    )
    with claimed(plan.out):
        saved = (
            read_versioned(plan.out / INFO, FORMAT).get("training", {})
            if (plan.out / INFO).exists()
            else None
        )
        if saved is not None:
            _require_same(saved.get("recipe"), recipe, plan.out)
            if not isinstance(model, Network) or saved["steps"] == train.steps:
                log.info("%s already holds this prior.", plan.out)
                return plan.out
        record: dict[str, Any] = {"recipe": recipe, "source": data.source}
        if isinstance(model, Network):
            if saved and not (plan.out / CHECKPOINT).exists():
                raise UqdiffError(f"{plan.out} holds a prior but no {CHECKPOINT} to resume. Change --out.")
            record |= _train_network(model, train, data, plan, tracker, recipe)
        else:
            model = mixture_of(data, plan.modality, model_config, options.seed)
            _log_mixture(model, plan, tracker)
        save_prior(prior_of(model, plan.modality, data), plan.out, record)
    log.info("Saved the prior to %s.", plan.out)
    return plan.out


def prior_of(model: Model, modality: str, data: ImageDataModule) -> Prior:
    patients = {"training": data.split.training, "validation": data.split.validation}
    return Prior(model, modality, plain(data.settings), patients, data.synthetic)


def mixture_of(data: ImageDataModule, modality: str, config: MixtureConfig, seed: int) -> Mixture:
    to_prior = MODALITIES[modality].to_prior
    training, held_out = data.training_set.evenly(FIT_IMAGES), data.validation_set.evenly(HELD_OUT_IMAGES)
    return fit_mixture(to_prior(training), to_prior(held_out), config, seed)


def _log_mixture(model: Mixture, plan: TrainPlan, tracker: Tracker) -> None:
    modality = MODALITIES[plan.modality]
    contact_sheet(modality.view(modality.to_data(model.from_dct(model.means))), plan.out / "means.png")
    tracker.start()
    tracker.log({"residual_variance": float(model.residual.mean())}, images={"means": plan.out / "means.png"})
    tracker.finish()


def _train_network(
    network: Network,
    train: TrainConfig,
    data: ImageDataModule,
    plan: TrainPlan,
    tracker: Tracker,
    recipe: dict[str, Any],
) -> dict[str, Any]:
    """Leave the averaged weights in `network`, and return the steps taken and the validation loss."""
    path, modality, seed = plan.out / CHECKPOINT, MODALITIES[plan.modality], plan.options.seed
    module = DenoiserTraining(network, train, seed, modality)
    done = 0
    if path.exists():
        checkpoint = _read_checkpoint(path)
        _require_same(checkpoint["uqdiff"]["recipe"], recipe, plan.out)
        done = checkpoint["global_step"]
        if done > train.steps:
            raise UqdiffError(f"{plan.out} has had {done} steps already. Raise --steps, or change --out.")
        log.info("Resuming from step %d.", done)
    if done < train.steps:
        data.batches = StepBatches(len(data.training_set), train.batch, train.steps, seed)
        monitor = TrainingMonitor(
            plan.out, data.validation_set.evenly(train.validation_images), tracker, recipe
        )
        options = {"max_steps": train.steps, "max_epochs": -1, "callbacks": [monitor]}
        with make_trainer(plan.options.devices, AtomicCheckpoints(), **options) as trainer:
            trainer.fit(module, data, ckpt_path=path if done else None, weights_only=True)
    checkpoint = _read_checkpoint(path)
    module.load_state_dict(checkpoint["state_dict"])
    network.load_state_dict(module.average.state_dict())
    log.info("Validation loss after %d steps: %.4f", train.steps, checkpoint["uqdiff"]["validation_loss"])
    return {"steps": checkpoint["global_step"], "validation_loss": checkpoint["uqdiff"]["validation_loss"]}


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        checkpoint["uqdiff"]["recipe"]
    except (RuntimeError, OSError, EOFError, KeyError, UnpicklingError):
        raise UqdiffError(f"{path} is damaged or not from uqdiff. Remove it to start afresh.") from None
    return checkpoint


def _require_same(stored: object, recipe: dict[str, Any], out: Path) -> None:
    if changes := list(differences(stored, recipe)):
        raise UqdiffError(
            f"{out} holds a prior made with other settings ({'; '.join(changes[:3])}). "
            "Change --out, or delete that folder to start afresh."
        )
