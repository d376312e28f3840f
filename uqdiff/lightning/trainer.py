"""The Trainer that the commands use."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.strategies.launchers.multiprocessing import _MultiProcessingLauncher
from torch.multiprocessing.spawn import ProcessException

from uqdiff.lightning.cluster import PATIENCE, launcher, process_backend
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import atomic

# Advice that does not apply: the loaders are cheap, positioned by step, and have no length on purpose.
_ADVICE = "|".join(
    [
        "does not have many workers",
        "resuming from a checkpoint that ended before",
        "Checkpoint directory .* exists and is not empty",
        "callbacks used to create the checkpoint",
        "The dirpath has changed",
        "module\\(s\\) in eval mode",
        "LeafSpec",
        "predict returned None",
        "Grad strides do not match",
        "`srun` command is available",
    ]
)


def check_devices(devices: int, device: torch.device) -> None:
    is_gpu = device.type == "cuda"
    available, kind = (
        (torch.cuda.device_count(), "GPUs") if is_gpu else (max(os.cpu_count() or 1, 2), "CPU cores")
    )
    if devices > available:
        raise UqdiffError(f"--devices is {devices}, but this machine has {available} {kind}.")


@contextmanager
def _quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        _hush()
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def _hush() -> None:
    """Silence Lightning's banners and advice for the rest of the process."""
    warnings.filterwarnings("ignore", f"(?s).*({_ADVICE})")
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)


class AtomicCheckpoints(TorchCheckpointIO):
    """Writes beside the target and renames, so that a kill leaves the previous checkpoint whole."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as temporary, temporary.open("wb") as file:
            torch.save(checkpoint, file)


class _ReportingLauncher(_MultiProcessingLauncher):
    """Raises a worker's UqdiffError in the parent, which would otherwise get only a traceback's text."""

    def launch(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        messages = multiprocessing.get_context("spawn").SimpleQueue()
        try:
            return super().launch(partial(_work, messages, function), *args, **kwargs)
        except ProcessException:
            if messages.empty():
                raise
            raise UqdiffError(messages.get()) from None


def _work(messages: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _hush()  # a spawned worker starts with Lightning's defaults
    try:
        return function(*args, **kwargs)
    except UqdiffError as error:
        messages.put(str(error))
        raise


class _SpawnedDDP(DDPStrategy):
    def _configure_launcher(self) -> None:
        self._launcher = _ReportingLauncher(self, start_method="spawn")


class _Stoppable(Callback):
    """Lightning ignores SIGTERM while it predicts. All files are written atomically, so it may just kill."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    on_predict_start = on_train_start


@contextmanager
def _interruptible() -> Iterator[None]:
    """Lightning turns Ctrl-C into an exit, and leaves it ignored from then on."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


@contextmanager
def make_trainer(
    device: torch.device, devices: int, *callbacks: Callback, **options: Any
) -> Iterator[Trainer]:
    """Yield a Trainer on `devices` GPUs of this machine, or on as many CPU processes.

    Those workers are spawned, so the caller prepares everything once and carries on alone afterwards.
    Under torchrun or SLURM the launcher's processes take their place, and `devices` is not used.
    """
    strategy: DDPStrategy | str = "auto"
    environment, nodes, backend = launcher(), 1, process_backend(device)
    chosen: int | list[int] = devices
    options = {"logger": False, "enable_checkpointing": False, **options}
    if environment:
        nodes, strategy = environment.world_size(), DDPStrategy(process_group_backend=backend)
        chosen = [environment.gpu] if device.type == "cuda" else 1
    elif devices > 1:
        strategy = _SpawnedDDP(start_method="spawn", timeout=PATIENCE, process_group_backend=backend)
        if sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with _quiet(), _interruptible():
        yield Trainer(
            accelerator=device.type,
            devices=chosen,
            num_nodes=nodes,
            strategy=strategy,
            plugins=[environment or LightningEnvironment(), AtomicCheckpoints()],
            callbacks=[_Stoppable(), *callbacks],
            use_distributed_sampler=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
