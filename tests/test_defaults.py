"""The real defaults, once on each kind of data. Elsewhere a tuned fit gets a tenth of its work."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import truth

from partita import RBM, BoltzmannMachine, RBMClassifier

pytestmark = pytest.mark.full_effort
ROWS = truth.clustered_rows(2300, 20, n_clusters=3)
X, HELD_OUT = ROWS[:300], ROWS[300:]
TRUE_SCORE = -np.log(3) + 20 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9))
GAPPY = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)


@pytest.mark.parametrize(
    "rows", [X, scipy.sparse.csr_array(X), GAPPY], ids=["bits", "sparse", "gaps"]
)
def test_bits(rows):
    # 300 rows tell 62 parameters to within about 0.1 nats; independent columns lose 3.
    assert RBM(random_state=0).fit(rows).score(HELD_OUT) > TRUE_SCORE - 0.5


def test_sequences():
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=(2, 10))[rng.integers(2, size=2300)]
    letters = np.array(list("ACGT"))[
        np.where(rng.random(codes.shape) < 0.2, rng.integers(4, size=codes.shape), codes)
    ]
    true_score = -np.log(2) + 10 * (0.85 * np.log(0.85) + 0.15 * np.log(0.05))
    assert RBM(random_state=0).fit(letters[:300]).score(letters[300:]) > true_score - 0.5


def test_a_table_with_labels_and_numbers():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=2300)
    table = pd.DataFrame(
        {"kind": np.array(["a", "b"])[kind], "size": 3 * kind + rng.normal(size=2300)}
    )
    true_score = -np.log(2) - 0.5 * np.log(2 * np.pi * np.e)
    assert RBM(random_state=0).fit(table[:300]).score(table[300:]) > true_score - 0.1


def test_spins():
    ring = 0.4 * (np.eye(8, k=1) + np.eye(8, k=-1))
    spins = BoltzmannMachine.from_couplings(ring, visible="spin", random_state=0).sample(4000)
    found = BoltzmannMachine(random_state=0).fit(spins).couplings_
    np.testing.assert_allclose(found, ring, atol=6 / np.sqrt(len(spins)))


def test_labels():
    y = ROWS[:, :3].sum(axis=1) > 1
    assert RBMClassifier(random_state=0).fit(X, y[:300]).score(HELD_OUT, y[300:]) > 0.95
