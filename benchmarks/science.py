"""Proteins and spins, with defaults unless a row says otherwise, over three seeds."""

from functools import cache

import numpy as np
import pandas as pd
from common import data_dir, header, row, run_parts, seconds, timed
from scipy.stats import spearmanr
from tables import each_seed, held_out

from partita import RBM, BoltzmannMachine
from partita.data.files import read

SEEDS = range(3)


@cache
def alignment(name):
    return read(data_dir() / "proteins" / name)


def fitted(model, data, rows=slice(None)):
    relatives = {"sample_weight": data.sample_weight[rows], "families": data.families[rows]}
    return timed(model.fit, data.X[rows], **relatives)


def median_time(runs):
    return f"{np.median([time for _, time in runs]):.0f} s"


def mutants(efforts=("fast", "normal"), seeds=SEEDS):
    data = alignment("BLAT_ECOLX.a2m.gz")
    measured = pd.read_csv(data_dir() / "proteins/BLAT_ECOLX_mutants.csv")
    places = [(f"pos{mutant[1:-1]}", mutant[-1]) for mutant in measured.mutant]
    header("Beta-lactamase", "Spearman", "Fit")
    for effort in efforts:
        runs = [fitted(RBM(effort=effort, random_state=seed), data) for seed in seeds]
        effects = (model.mutation_effects(data.X.iloc[0]).stack()[places] for model, _ in runs)
        found = [spearmanr(each, measured.log_fitness)[0] for each in effects]
        row(effort, each_seed(found, 3), median_time(runs))


def best_mutants():
    mutants(["best"], [0])


def mean_field(data):
    """Mean-field DCA: the inverse covariance, with a pseudo-count of a half."""
    ones, (n_sites, q) = pd.get_dummies(data.X).to_numpy(float), (data.X.shape[1], 21)
    shares = data.sample_weight / data.sample_weight.sum()
    singles, pairs = shares @ ones / 2 + 0.5 / q, (ones.T * shares) @ ones / 2 + 0.5 / q**2
    site = np.arange(n_sites * q) // q
    pairs[site[:, None] == site] = np.diag(singles)[site[:, None] == site]
    kept = np.ix_(*[np.arange(len(site)) % q > 0] * 2)
    couplings = np.zeros_like(pairs)
    couplings[kept] = -np.linalg.inv((pairs - np.outer(singles, singles))[kept])
    blocks = couplings.reshape(n_sites, q, n_sites, q)[:, 1:, :, 1:]
    blocks = blocks - blocks.mean(axis=1, keepdims=True)
    blocks -= blocks.mean(axis=3, keepdims=True)
    norms = np.sqrt(np.square(blocks).sum(axis=(1, 3))) * (1 - np.eye(n_sites))
    return norms - np.outer(norms.sum(axis=0), norms.sum(axis=0)) / norms.sum()


def pair_correlations(rows, weights=None):
    covariance = np.cov(pd.get_dummies(rows).to_numpy(np.float32).T, aweights=weights)
    site = np.arange(len(covariance)) // 21
    return covariance[site[:, None] < site]


def contacts():
    data = alignment("Kunitz_domain_MSA.fasta.gz")
    touch = np.loadtxt(data_dir() / "proteins/Kunitz_contacts.txt") > 0
    apart, observed = np.triu_indices(len(touch), 5), pair_correlations(data.X, data.sample_weight)

    def precisions(strengths):
        ranked = touch[apart][np.argsort(-np.asarray(strengths)[apart])]
        return ranked[: len(touch)].mean(), ranked[: 2 * len(touch)].mean()

    header("Kunitz, fast effort", "Precision at L", "At 2L", "Pearson of pair correlations", "Fit")
    row("Mean-field DCA", *(f"{x:.2f}" for x in precisions(mean_field(data))), "", "")
    for kind, method in (BoltzmannMachine, "auto"), (BoltzmannMachine, "pseudo"), (RBM, "auto"):
        runs = [fitted(kind(method=method, effort="fast", random_state=n), data) for n in SEEDS]
        found = np.transpose([precisions(model.interactions()) for model, _ in runs])
        drawn = (pair_correlations(model.sample(10_000)) for model, _ in runs)
        pearson = each_seed([np.corrcoef(each, observed)[0, 1] for each in drawn], 3)
        row(f"{kind.__name__}, {method}", *map(each_seed, found), pearson, median_time(runs))


def readable_units():
    """A unit is alive at a tenth of the longest one's length. Sites are a participation ratio."""
    data = alignment("Kunitz_domain_MSA.fasta.gz")
    test = held_out(data.families)
    header("Kunitz", "Held-out NLL", "Median sites", "Alive", "Fit")
    for options in {}, {"n_components": 100, "hidden": "drelu", "sparsity": "auto"}:
        runs, found = [fitted(RBM(random_state=n, **options), data, ~test) for n in SEEDS], []
        for model, _ in runs:
            squares = model.components_.reshape(model.n_components_, -1, 21).var(axis=2)
            squares = squares[squares.sum(axis=1) > 0.01 * squares.sum(axis=1).max()]
            sites = np.median(squares.sum(axis=1) ** 2 / np.square(squares).sum(axis=1))
            loss = -model.score(data.X[test], sample_weight=data.sample_weight[test])
            found.append((loss, sites, len(squares)))
        row(options, *(each_seed(values, 1) for values in np.transpose(found)), median_time(runs))


def critical_ising():
    spins = np.load(data_dir() / "physics/ising_12x12_critical.npz")["train"].reshape(-1, 144)
    ring = np.roll(np.eye(12), 1, axis=0) + np.roll(np.eye(12), -1, axis=0)
    bonds = np.kron(ring, np.eye(12)) + np.kron(np.eye(12), ring)
    header("Critical Ising, J = 0.4407", "Mean bond", "RMS error", "Fit")
    for method in ("auto", "pseudo"):
        runs = [timed(BoltzmannMachine(method=method, random_state=n).fit, spins) for n in SEEDS]
        means = [model.couplings_[bonds > 0].mean() for model, _ in runs]
        errors = [np.sqrt(np.mean((model.couplings_ - 0.4407 * bonds) ** 2)) for model, _ in runs]
        row(method, each_seed(means, 4), each_seed(errors, 4), median_time(runs))


def time_series():
    spikes = np.asarray(read(data_dir() / "files/example50.mat", transpose=True).X)
    lagged, share = np.hstack([spikes[:-1], spikes[1:]]), spikes[:30_000].mean(axis=0)
    train, test = lagged[:30_000], lagged[-2000:]
    header("50 neurons", "Held-out NLL", "A step of 20 sweeps")
    row(
        "Independent",
        f"{-np.log(np.where(test[:, 50:], share, 1 - share)).sum(axis=1).mean():.3f}",
        "",
    )
    for kind in (RBM, BoltzmannMachine):
        models = [kind(given=range(50), effort="fast", random_state=n).fit(train) for n in SEEDS]
        step = seconds(lambda model=models[0]: model.gibbs(test[0], 20), 0.3)
        row(kind.__name__, each_seed([-m.score(test) for m in models], 3), f"{1000 * step:.2f} ms")


if __name__ == "__main__":
    run_parts(__doc__, mutants, best_mutants, contacts, readable_units, critical_ising, time_series)
