import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
# Test workers inherit this. Their BLAS threads would otherwise fight over the same cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def reference():
    """Load a reference case by name, or skip the test where the folder is absent."""

    def load(name):
        if not REFERENCE.is_dir():
            pytest.skip("../shared/reference is absent")
        with np.load(REFERENCE / f"{name}.npz") as case:
            return {key: value.item() if value.ndim == 0 else value for key, value in case.items()}

    return load
