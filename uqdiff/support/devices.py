"""Choose the device, and say why if a GPU is there but cannot be used."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from uqdiff.support.errors import UqdiffError

log = logging.getLogger(__name__)

_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def choose_device(asked: str | torch.device | None = None) -> torch.device:
    """Return the device that was asked for, or else a GPU if one works."""
    try:
        device = torch.device(asked or "cuda")
    except RuntimeError:
        raise UqdiffError(f"Unknown device {asked!r}. Give cpu or cuda.") from None
    if device.type != "cuda" or not (reason := _why_no_gpu()):
        return device
    if asked:
        raise UqdiffError(f"The device {asked} cannot be used: {reason}. Give --device cpu.")
    return torch.device("cpu")


def announce_device(asked: str | None) -> torch.device:
    """Choose the device as `choose_device` does, and tell the user."""
    device = choose_device(asked)
    if asked is None and device.type == "cpu" and _has_gpu():
        log.warning("This machine has a GPU that cannot be used: %s. The CPU takes its place.", _why_no_gpu())
    log.info("Device: %s", device_name(device))
    return device


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


@contextmanager
def true_float32() -> Iterator[None]:
    """Switch off TF32, with which recent GPUs keep only 10 bits in a float32 convolution."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def _has_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and (torch.cuda.device_count() > 0 or _NVIDIA_DRIVER.exists())


def _why_no_gpu() -> str | None:
    if not torch.cuda.is_available():
        if torch.cuda.device_count():  # this asks the driver, and not CUDA
            return "CUDA does not start, most likely since the driver is too old for this PyTorch"
        return "PyTorch finds no GPU" if torch.version.cuda else "this PyTorch is built without CUDA"
    try:
        torch.ones(1, device="cuda").sum().item()
    except (RuntimeError, AssertionError) as error:  # such as a GPU that this PyTorch has no code for
        return str(error).strip().splitlines()[0]
    return None
