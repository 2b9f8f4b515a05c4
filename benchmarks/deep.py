"""Deep models beside an RBM on binarized MNIST. The published ones had train + valid."""

from unittest import mock

import numpy as np
from common import density, row, run_parts, timed

from partita import RBM, DeepBeliefNetwork, DeepBoltzmannMachine
from partita.training.rules import EFFORTS


def measure(model, parts=("train", "valid")):
    data = density("binarized_mnist")
    fitting = timed(model.fit, np.vstack([data[part] for part in parts]))[1]
    found, scoring = timed(model.log_likelihood, data["test"])
    bound = (
        f"{-model.lower_bound(data['test']).mean():.2f}" if hasattr(model, "lower_bound") else ""
    )
    sizes = model.settings_.get("layer_sizes") or model.n_components_
    cells = (
        f"{-found.value:.2f} +- {found.stderr:.2f}",
        bound,
        f"{fitting:.0f} s",
        f"{scoring:.0f} s",
    )
    row(type(model).__name__, sizes, *cells)


def dbm():
    measure(DeepBoltzmannMachine((500, 1000), random_state=0))


def dbn():
    measure(DeepBeliefNetwork((500, 2000), random_state=0), ["train"])


def rbm():
    """With three times the normal work, which takes about as long as the deep models."""
    with mock.patch.dict(EFFORTS, normal=3.0):
        measure(RBM(random_state=0))


def best_rbm():
    measure(RBM(effort="best", random_state=0))


if __name__ == "__main__":
    print("| Model | Hidden units | Test NLL | Its bound | Fit | Score |")
    run_parts(__doc__, dbm, dbn, rbm, best_rbm)
