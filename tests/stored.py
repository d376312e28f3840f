"""Compare what runs have stored."""

from pathlib import Path

import numpy as np


def draws(run, solver="diffpir"):
    return np.stack([run.samples(solver, case) for case in range(run.cases)])


def same(a, b):
    np.testing.assert_allclose(a, b, atol=1e-4, rtol=0)


def chunk_times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("**/draws/*/*.h5")}
