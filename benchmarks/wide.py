"""Every verb on many shapes, densities, batches and units, beside the peers that have it.

A cell is Partita's time, then how many times faster it is than the fastest library and than the
hand-tuned torch loop. Weights are random, so half the hidden units flip in every sweep: the
worst case for the kernels. All inputs are float32, which suits the peers best.
"""

import tempfile
from functools import partial
from pathlib import Path

from common import duration, header, row, run_parts, seconds, side_by_side

# isort: split
import numpy as np
import pandas as pd
import peers
import scipy.sparse
import torch
from scipy.special import logit
from sklearn.neural_network import BernoulliRBM

import partita
from partita import RBM, RBMClassifier
from partita.data.files import read
from partita.report import write_report

VERBS = "One epoch of fit", "Update", "transform", "free_energy", "Sweep", "Sweep in a run"
SHAPES = (16, 8), (100, 64), (784, 500), (5000, 2000)
BUDGET, RUN_LENGTH = 0.03, 10
rng = np.random.default_rng(0)


def cell(ours, libraries=(), by_hand=None):
    """Each contender is a call and the number of times that it does the work."""
    contenders = [ours, by_hand or (None, 1), *libraries]
    medians = side_by_side([call for call, _ in contenders], BUDGET, 3)
    own, hand, *others = (
        each and each / count for each, (_, count) in zip(medians, contenders, strict=True)
    )
    rivals = min(others, default=None), hand
    ratios = [f"{rival / own:.1f}x" if rival else "-" for rival in rivals]
    return f"{duration(own)}, {', '.join(ratios)}"


def random_parameters(n_visible, n_hidden, mean):
    weights = rng.normal(0, 0.5 / np.sqrt(n_visible + n_hidden), (n_visible, n_hidden))
    arrays = weights, logit(mean) - weights.sum(axis=1) / 2, -mean * weights.sum(axis=0)
    return [array.astype(np.float32) for array in arrays]


def rows_for(n_visible, n_hidden, batch):
    """Whole batches, enough for a peer's epoch to take about a tenth of a second."""
    return batch * int(np.clip(0.1 / (1e-4 + 6e-11 * (batch + 20) * n_visible * n_hidden), 4, 400))


def compare(title, X, parameters, batch, states=None, **units):
    """``states`` is ``X`` as the dense statistics that the torch loop takes."""
    states = X if states is None else states
    hidden, n_hidden = units.get("hidden", "binary"), len(parameters[2])
    batches = states[: 4 * batch].reshape(4, batch, -1)
    settings = {"batch_size": batch, "learning_rate": peers.RATE, "random_state": 0}
    ours = partial(RBM.from_weights, *parameters, n_chains=batch, **settings, **units)
    rbm, learner, by_hand = ours(), ours(), peers.HandTuned(parameters, **units)
    tensor, chains = torch.from_numpy(states), X[:1024]
    fits, updates, transforms, energies, sweeps = [], [], [], [], []
    if not units:
        theirs = peers.sklearn_model(parameters)
        fits.append((partial(BernoulliRBM(n_hidden, n_iter=1, **settings).fit, X), 1))
        updates.append((peers.sklearn_update(parameters, batches), 1))
        transforms.append((partial(theirs.transform, X), 1))
        energies.append((partial(theirs._free_energy, X), 1))
        sweeps.append((peers.sklearn_sweeps(parameters, states[:1024], 1), 1))
    if units.get("visible") != "gaussian" and hidden != "relu":
        shaped, codes, n_states = parameters, states, units.get("n_states")
        if n_states:
            shaped = [x.reshape(-1, n_states, *x.shape[1:]) for x in parameters[:2]] + shaped[2:]
            codes = X
        batched = codes[: 4 * batch].reshape(4, batch, -1)
        updates.append((peers.rbms_update(shaped, batched, 1, hidden=hidden), 1))
        sweeps.append((peers.rbms_sweeps(shaped, codes[:1024], 1, hidden), 1))
        energy = peers.rbms_model(shaped, hidden).compute_energy_visibles
        energies.append((partial(energy, peers.tensors([codes])[0]), 1))
    kinds = {name: kind for name, kind in units.items() if name != "n_states"}
    fresh = RBM(n_hidden, n_iter=1, n_chains=batch, **settings, **kinds)
    hand_update = peers.torch_update(parameters, batches, 1, **units), 1
    hand_sweep = peers.torch_sweeps(parameters, states[:1024], 1, **units), 1
    row(
        title,
        cell((partial(fresh.fit, X), 1), fits),
        cell((partial(learner.partial_fit, X), X.shape[0] / batch), updates, hand_update),
        cell(
            (partial(rbm.transform, X), 1), transforms, (partial(by_hand.hidden_means, tensor), 1)
        ),
        cell((partial(rbm.free_energy, X), 1), energies, (partial(by_hand.free_energy, tensor), 1)),
        cell((partial(rbm.gibbs, chains), 1), sweeps, hand_sweep),
        cell((partial(rbm.gibbs, chains, RUN_LENGTH), RUN_LENGTH), sweeps, hand_sweep),
    )


def bits(n_rows, n_visible, density):
    return (rng.random((n_rows, n_visible), np.float32) < density).astype(np.float32)


def compare_binary(shape, density, batch):
    title = "{:,} x {:,}, {:.0%}, batch {:,}".format(*shape, density, batch)
    X = bits(rows_for(*shape, batch), shape[0], density)
    compare(title, X, random_parameters(*shape, density), batch)


def densities():
    header("Binary units", *VERBS)
    for shape in SHAPES:
        for density in (0.01, 0.5, 0.95):
            compare_binary(shape, density, 128)
    X = bits(512, 50_000, 0.01)
    parameters = random_parameters(50_000, 256, 0.01)
    compare("Sparse 50,000 x 256, 1%, batch 128", scipy.sparse.csr_array(X), parameters, 128, X)


def grey_levels():
    """Partita draws bits from the levels in each epoch; the peers take them as they are."""
    header("784 x 500, levels in 20% of the cells", "Update")
    X = bits(rows_for(784, 500, 128), 784, 0.2) * rng.random(784, np.float32)
    parameters = random_parameters(784, 500, 0.1)
    rbm = RBM.from_weights(*parameters, batch_size=128, learning_rate=peers.RATE)
    batched = X.reshape(-1, 128, 784)
    theirs = peers.sklearn_update(parameters, batched), peers.torch_update(parameters, batched, 1)
    ours = partial(rbm.partial_fit, X), len(batched)
    row("Batch 128", cell(ours, [(theirs[0], 1)], (theirs[1], 1)))


def batches():
    header("Binary units", *VERBS)
    for shape in SHAPES[:3]:
        for batch in (10, 1024):
            compare_binary(shape, 0.5, batch)


def units():
    header("Batch 128", *VERBS)
    for n_visible, n_hidden in SHAPES[:3]:
        n_rows, title = rows_for(n_visible, n_hidden, 128), f"{n_visible} x {n_hidden}"
        parameters = random_parameters(n_visible, n_hidden, 0.5)
        codes = rng.integers(4, size=(n_rows, n_visible // 4))
        one_hot = np.eye(4, dtype=np.float32)[codes].reshape(n_rows, -1)
        potts = {"visible": "categorical", "n_states": 4}
        compare(f"{title}, 4 categories", codes, parameters, 128, one_hot, **potts)
        real = rng.standard_normal((n_rows, n_visible), np.float32)
        compare(f"{title}, Gaussian visible", real, parameters, 128, visible="gaussian")
        for hidden in ("gaussian", "relu"):
            X = bits(n_rows, n_visible, 0.2)
            compare(f"{title}, {hidden} hidden", X, parameters, 128, hidden=hidden)


def row_counts():
    header("Binary units, 20%", "transform", "free_energy", "Sweep")
    for n_rows, shape in ((1, SHAPES[0]), (1, SHAPES[2]), (1_000_000, SHAPES[1])):
        X, parameters = bits(n_rows, shape[0], 0.2), random_parameters(*shape, 0.2)
        rbm, theirs = RBM.from_weights(*parameters), peers.sklearn_model(parameters)
        by_hand, tensor = peers.HandTuned(parameters), torch.from_numpy(X)
        calls = [
            (rbm.transform, theirs.transform, by_hand.hidden_means),
            (rbm.free_energy, theirs._free_energy, by_hand.free_energy),
            (rbm.gibbs, theirs.gibbs, lambda v, m=by_hand: m.drawn_visible(m.hidden_means(v))),
        ]
        cells = (
            cell((partial(ours, X), 1), [(partial(library, X), 1)], (partial(hand, tensor), 1))
            for ours, library, hand in calls
        )
        row("{:,} row(s), {} x {}".format(n_rows, *shape), *cells)


def without_peers():
    """On rows from 8 noisy clusters, with a short fit."""
    verbs = "log Z", "score", "pseudo_likelihood", "sample", "impute", "predict"
    header("2,000 rows", *verbs, "Read CSV", "load", "report")
    for n_visible, n_hidden in SHAPES[:3]:
        labels = rng.integers(8, size=2000)
        X = np.abs(bits(8, n_visible, 0.2)[labels] - bits(2000, n_visible, 0.2))
        gappy = np.where(rng.random(X.shape) < 0.1, np.nan, X)
        rbm = RBM(n_hidden, n_iter=5, random_state=0).fit(X)
        classifier = RBMClassifier(n_hidden, n_iter=1, random_state=0).fit(X, labels)
        with tempfile.TemporaryDirectory() as name:
            model, table, page = (Path(name) / file for file in ("m.npz", "x.csv", "r.html"))
            rbm.save(model)
            pd.DataFrame(X).astype(int).add_prefix("x").to_csv(table, index=False)
            calls = [
                lambda model=model: partita.load(model).log_partition(),
                partial(rbm.score, X),
                partial(rbm.pseudo_likelihood, X),
                partial(rbm.sample, 2000),
                partial(rbm.impute, gappy),
                partial(classifier.predict, X),
                partial(read, table),
                partial(partita.load, model),
                partial(write_report, rbm, X, page),
            ]
            row(f"{n_visible} x {n_hidden}", *(duration(seconds(call, BUDGET)) for call in calls))


if __name__ == "__main__":
    run_parts(__doc__, densities, grey_levels, batches, units, row_counts, without_peers)
