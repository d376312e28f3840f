"""Measure the uncertainty of plug-and-play diffusion solvers.

The names in `__all__` are the public API. Every submodule is internal and may change.
"""

from pathlib import Path

__version__ = "0.1.0"

_root = Path(__file__).parent.parent
if (_root / "pyproject.toml").is_file():  # a checkout: datamodules/ and configs/ sit beside us
    __path__.append(str(_root))

from uqdiff.api import evaluate, load_run, score, train, tune  # noqa: E402
from uqdiff.errors import UqdiffError  # noqa: E402

__all__ = ["UqdiffError", "evaluate", "load_run", "score", "train", "tune"]
