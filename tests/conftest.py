import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets, which the project does not ship."""
    if "PARTITA_DATA" not in os.environ:
        pytest.skip("PARTITA_DATA is not set")
    return Path(os.environ["PARTITA_DATA"])
