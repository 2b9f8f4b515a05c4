"""Plot how far the expected CD-k update lies from the exact gradient as k grows.

Usage: python examples/cd_bias.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from partita import RBM, theory

STEPS = [1, 2, 3, 5, 10, 20, 30, 50, 100]

# Bars and stripes: the 3 x 3 images whose rows, or whose columns, are each all on or all off.
stripes = np.repeat(theory.states(3)[:, :, None], 3, axis=2)
X = np.unique(np.concatenate([stripes, stripes.transpose(0, 2, 1)]).reshape(-1, 9), axis=0)

figure = Figure((6, 4), layout="constrained")
ax = figure.subplots()
rng = np.random.default_rng(0)
weights = rng.normal(size=(9, 6))
for spread in (0.5, 1, 2, 3):
    scaled = spread * weights
    rbm = RBM.from_weights(scaled, -scaled.sum(axis=1) / 2, -scaled.sum(axis=0) / 2)
    exact = theory.exact_gradient(rbm, X).ravel()
    updates = np.array([theory.expected_cd_update(rbm, X, k).ravel() for k in STEPS])
    bias = np.linalg.norm(updates - exact, axis=1) / np.linalg.norm(exact)
    ax.loglog(STEPS, bias, marker="o", label=f"{spread:g}")
    print(f"weights of spread {spread:g}: bias {bias[0]:.1e} at k=1, {bias[-1]:.1e} at k=100")
ax.set(
    xlabel="Gibbs sweeps k",
    ylabel="|E[CD-k update] - gradient| / |gradient|",
    ylim=(1e-6, 2),
    title="The bias of CD-k lasts longer as the weights grow",
)
ax.legend(title="Spread of the weights")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "cd_bias.png", dpi=120)
