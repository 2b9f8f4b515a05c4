"""A model file of every released format opens whole. Never regenerate these files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import partita

FOLDER = Path(__file__).parent / "released"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.npz")), ids=lambda path: path.stem)
def test_it_gives_the_scores_that_it_gave_when_saved(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    model = partita.load(path)
    scores = model.score_samples(pd.DataFrame(expected["rows"]))
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-4)
    assert model.settings_ == expected["settings"]
    assert len(model.history_) == expected["n_stages"]
