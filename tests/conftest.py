import os
from importlib.util import find_spec
from pathlib import Path

import pytest

# The tests run in parallel, where the idle threads of BLAS and PyTorch only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets, which the project does not ship."""
    if "PARTITA_DATA" not in os.environ:
        pytest.skip("PARTITA_DATA is not set")
    return Path(os.environ["PARTITA_DATA"])


@pytest.fixture(autouse=True)
def _brief_tuned_runs(request, monkeypatch):
    """Give self-tuning runs a tenth of their work, unless a test is marked ``full_effort``."""
    if "full_effort" not in request.keywords:
        from partita.training import rules

        for name, effort in rules.EFFORTS.items():
            monkeypatch.setitem(rules.EFFORTS, name, effort / 10)


@pytest.fixture(autouse=True, scope="session")
def _strict_device():
    """As on a GPU, no tensor becomes a NumPy array unasked, and none shares memory with one."""
    if not find_spec("torch"):
        return
    import numpy as np
    import torch

    from partita.arrays.torch import TorchEngine

    def refuse(*_, **__):
        raise TypeError("A tensor on a device cannot become a NumPy array unasked.")

    asarray, to_numpy = TorchEngine.asarray, TorchEngine.to_numpy
    torch.Tensor.__array__ = refuse
    TorchEngine.to_numpy = lambda self, array: np.array(to_numpy(self, array))
    TorchEngine.asarray = lambda self, values, dtype=None: asarray(
        self, values.copy() if isinstance(values, np.ndarray) else values, dtype
    )
