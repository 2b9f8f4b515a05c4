import os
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
