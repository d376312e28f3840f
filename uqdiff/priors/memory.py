"""How many images pass through a denoiser at once."""

import math
import re

import psutil
import torch

from uqdiff.priors.base import Model

# Past these a larger pass is no faster: a CPU's caches overflow, and a GPU is full of work.
_USEFUL_PIXELS = {"cpu": 20 * 64 * 64, "cuda": 64 * 256 * 256}
_NO_MEMORY = re.compile("DefaultCPUAllocator|CUDA error: out of memory|_ALLOC_FAILED")
_SHARE = 0.6  # of the free memory; the rest is for operators, the solver's state and estimates that are low


def free_bytes(device: torch.device, processes: int = 1) -> int:
    """What one of the `processes` on this machine may use."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return int(psutil.virtual_memory().available) // processes


def images_per_pass(model: Model, backward: bool, device: torch.device, processes: int = 1) -> int:
    fitting = _SHARE * free_bytes(device, processes) / model.footprint(backward)
    return max(int(min(fitting, _USEFUL_PIXELS[device.type] / math.prod(model.shape[1:]))), 1)


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether memory ran out. The CPU's allocator and CUDA's libraries have no error type for it."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_NO_MEMORY.search(str(error)))
