"""Overfitting is told from the luck of the split."""

import numpy as np
import pytest

from partita.training.overfit import gap_and_luck

N_TRAINING, N_VALIDATION, NOISE = 2000, 500, 0.3


@pytest.mark.parametrize("seed", range(5))
def test_a_planted_overfit_is_found_among_rows_of_very_different_difficulty(seed):
    rng, n_rows = np.random.default_rng(seed), N_TRAINING + N_VALIDATION
    plain = -rng.lognormal(1, 1, n_rows)
    plain[N_TRAINING:][:20] -= 50  # The validation rows are unlucky.
    early = 0.7 * plain + rng.normal(size=n_rows)
    scores = early - 0.3 * plain + rng.normal(0, NOISE, n_rows)
    scores[:N_TRAINING] += 0.2
    weights = rng.uniform(0.9, 1.1, N_TRAINING), np.full(N_VALIDATION, 1 / N_VALIDATION)
    gap, luck = gap_and_luck(scores, np.column_stack([plain, early]), *weights)
    tolerance = 4 * NOISE * np.sqrt(1 / N_TRAINING + 1 / N_VALIDATION)
    assert gap == pytest.approx(
        np.average(scores[:N_TRAINING], weights=weights[0]) - scores[N_TRAINING:].mean()
    )
    assert gap - luck == pytest.approx(0.2, abs=tolerance)
    early_gap = early[:N_TRAINING].mean() - early[N_TRAINING:].mean()
    assert min(abs(gap - 0.2), abs(gap - early_gap - 0.2)) > tolerance


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_a_model_without_weights_has_not_overfitted(spread):
    rng = np.random.default_rng(0)
    controls = spread * rng.normal(size=(30, 2)) + np.repeat([[3.0, 1.0], [0.0, 0.0]], [20, 10], 0)
    gap, luck = gap_and_luck(controls[:, 0], controls, np.ones(20), np.ones(10))
    assert gap > 2
    assert luck == pytest.approx(gap)
