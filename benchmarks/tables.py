"""Imputation, proteins and classification, with default settings."""

import warnings

import numpy as np
import pandas as pd
from common import data_dir, header, row, run_parts, timed
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from partita import RBM, RBMClassifier
from partita.data.files import read


def codes_of(table):
    return np.column_stack([column.cat.codes.where(column.notna()) for _, column in table.items()])


def nearest_neighbours(table):
    """On one-hot columns, so that the order of the categories does not matter."""
    blocks = [
        pd.get_dummies(column, dtype=float).where(column.notna()) for _, column in table.items()
    ]
    filled = KNNImputer(weights="distance").fit_transform(np.hstack(blocks))
    parts = np.split(filled, np.cumsum([block.shape[1] for block in blocks])[:-1], axis=1)
    return np.column_stack([part.argmax(axis=1) for part in parts])


def random_forest(table):
    forest = RandomForestClassifier(random_state=0)
    imputer = IterativeImputer(forest, max_iter=3, initial_strategy="most_frequent", random_state=0)
    with warnings.catch_warnings(action="ignore"):  # It never meets its tolerance on categories.
        return imputer.fit_transform(codes_of(table))


def rbm(table):
    return codes_of(RBM(random_state=0).fit(table).impute(table))


def imputation(n_masks=3):
    header("Table", "KNN", "Random forest", "Partita")
    for name in ("house-votes-84", "soybean-large"):
        table, results = read(data_dir() / "files" / f"{name}.csv").X.astype("category"), []
        for seed in range(n_masks):
            hidden = (
                np.random.default_rng(seed).random(table.shape) < 0.1
            ) & table.notna().to_numpy()
            runs = [
                timed(impute, table.mask(hidden))
                for impute in (nearest_neighbours, random_forest, rbm)
            ]
            results.append([((filled == codes_of(table))[hidden].mean(), s) for filled, s in runs])
        row(name, *(f"{accuracy:.1%} in {s:.1f} s" for accuracy, s in np.mean(results, axis=0)))


def lattice():
    data = read(data_dir() / "files/Lattice_Proteins_MSA.fasta")
    folding = np.loadtxt(data_dir() / "files/Lattice_Proteins_pnat.txt")
    families = np.unique(data.families)
    test = np.isin(
        data.families, np.random.default_rng(0).choice(families, len(families) // 5, replace=False)
    )
    weights = data.sample_weight[~test]
    model, seconds = timed(
        RBM(random_state=0).fit, data.X[~test], sample_weight=weights, families=data.families[~test]
    )
    one_hot = pd.get_dummies(data.X).to_numpy(np.float32)
    independent = one_hot[test] @ np.log(weights @ one_hot[~test] + 0.5)
    header("Lattice proteins", "Spearman with folding probability", "Fit")
    row("Independent sites", f"{spearmanr(independent, folding[test])[0]:.3f}", "")
    row(
        "RBM",
        f"{spearmanr(model.score_samples(data.X[test]), folding[test])[0]:.3f}",
        f"{seconds:.0f} s",
    )


def ww_domain():
    data = read(data_dir() / "files/WW_domain_MSA.fasta")
    model, fitting = timed(
        RBM(random_state=0).fit, data.X, sample_weight=data.sample_weight, families=data.families
    )
    samples, sampling = timed(model.sample, 20_000)
    ours = np.cov(pd.get_dummies(samples).to_numpy(float).T)
    theirs = np.cov(pd.get_dummies(data.X).to_numpy(float).T, aweights=data.sample_weight)
    site = np.arange(len(ours)) * data.X.shape[1] // len(ours)
    pairs = site[:, None] < site
    header("WW domain", "Pearson of pair correlations", "Fit", "20,000 samples")
    row(
        "RBM",
        f"{np.corrcoef(ours[pairs], theirs[pairs])[0, 1]:.3f}",
        f"{fitting:.0f} s",
        f"{sampling:.0f} s",
    )


def classifier():
    data = np.load(data_dir() / "files/mnist.npz")
    train, test = (data[name].reshape(-1, 784) for name in ("x_train", "x_test"))
    model, seconds = timed(RBMClassifier(scale=255, random_state=0).fit, train, data["y_train"])
    header("MNIST", "Test error", "Fit")
    row("RBMClassifier", f"{1 - model.score(test, data['y_test']):.2%}", f"{seconds:.0f} s")


if __name__ == "__main__":
    run_parts(__doc__, imputation, lattice, ww_domain, classifier)
