"""What happens around the training steps: progress, validation, previews, checkpoints and W&B."""

from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from uqdiff.lightning.training import DenoiserTraining
from uqdiff.progress import progress
from uqdiff.report.pictures import contact_sheet
from uqdiff.report.tracking import Tracker
from uqdiff.rng import Purpose, Rng
from uqdiff.solvers.schedules import edm_levels
from uqdiff.solvers.steps import probability_flow

CHECKPOINT = "checkpoint.ckpt"
_LOG_EVERY = 10
_PREVIEW_LEVELS = edm_levels(18, 80.0, 0.01)


class TrainingMonitor(Callback):
    def __init__(self, out: Path, validation: Tensor, tracker: Tracker, recipe: dict[str, Any]) -> None:
        self.out, self.validation, self.tracker, self.recipe = out, validation, tracker, recipe
        self.validation_loss: float | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps, hidden = trainer.max_steps, not trainer.is_global_zero
        self.bar = progress(
            desc="Training", total=steps, initial=trainer.global_step, unit="step", disable=hidden
        )
        if trainer.is_global_zero:
            self.tracker.start()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(pl_module, DenoiserTraining)
        step = trainer.global_step
        milestone = step % pl_module.config.every == 0 or step == trainer.max_steps
        self.bar.update()
        if trainer.is_global_zero and (milestone or step % _LOG_EVERY == 0):
            values = {"step": step, "train/loss": float(outputs["loss"]), "train/lr": outputs["lr"]}
            if milestone:
                values["val/loss"] = self.validation_loss = pl_module.validation_loss(self.validation)
            self.bar.set_postfix(loss=values["train/loss"], val_loss=self.validation_loss, refresh=False)
            self.tracker.log(values, images=self._preview(pl_module) if milestone else {})
        if milestone:
            trainer.save_checkpoint(self.out / CHECKPOINT, weights_only=False)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["uqdiff"] = {"recipe": self.recipe, "validation_loss": self.validation_loss}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()
        self.tracker.finish()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.tracker.finish()

    @torch.no_grad()
    def _preview(self, module: DenoiserTraining) -> dict[str, Path]:
        if not module.config.preview_images:
            return {}
        keys = [(index,) for index in range(module.config.preview_images)]
        noise = Rng(module.seed, keys, purpose=Purpose.PREVIEW, device=module.device).normal(
            module.network.shape
        )
        samples = probability_flow(module.average, _PREVIEW_LEVELS[0] * noise, _PREVIEW_LEVELS)
        contact_sheet(module.modality.view(module.modality.to_data(samples)).cpu(), self.out / "samples.png")
        return {"samples": self.out / "samples.png"}
