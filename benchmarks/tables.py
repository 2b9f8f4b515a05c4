"""Gaps, proteins, hidden units and classification, each beside a simple rival."""

import warnings

import numpy as np
import pandas as pd
from common import data_dir, density, header, row, run_parts, timed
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


def each_seed(values, digits=2):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def gaps(share=0.7):
    """Fast fits to rows with most cells hidden, judged on whole test rows."""
    header("Set", "Column means", "Whole rows", f"{share:.0%} gaps", "Fit")
    for name in ("plants", "adult"):
        train, test = (density(name)[part].astype(np.float32) for part in ("train", "test"))
        means = (train.sum(axis=0) + 0.5) / (len(train) + 1)
        independent = -(test @ np.log(means) + (1 - test) @ np.log1p(-means)).mean()
        whole, holed = [], []
        for seed in range(3):
            hidden = np.random.default_rng(seed).random(train.shape) < share
            model = RBM(effort="fast", random_state=seed)
            whole.append(-model.fit(train).score(test))
            seconds = timed(model.fit, np.where(hidden, np.nan, train))[1]
            holed.append(-model.score(test))
        row(name, f"{independent:.2f}", each_seed(whole), each_seed(holed), f"{seconds:.0f} s")


def hidden_units():
    """Fast fits to the WW domain, judged on held-out families, in nats a sequence."""
    data = read(data_dir() / "files/WW_domain_MSA.fasta")
    test, weights = held_out(data.families), data.sample_weight
    known = {"sample_weight": weights[~test], "families": data.families[~test]}
    header("Hidden units", "Each seed", "Fit")
    independent = np.average(independent_sites(data, test), weights=weights[test])
    row("None: independent sites", f"{-independent:.2f}", "")
    for hidden in ("binary", "drelu"):
        models = [RBM(hidden=hidden, effort="fast", random_state=seed) for seed in range(3)]
        times = [timed(model.fit, data.X[~test], **known)[1] for model in models]
        losses = [-model.score(data.X[test], sample_weight=weights[test]) for model in models]
        row(hidden, each_seed(losses), f"{np.median(times):.0f} s")


def held_out(families):
    distinct = np.unique(families)
    chosen = np.random.default_rng(0).choice(distinct, len(distinct) // 5, replace=False)
    return np.isin(families, chosen)


def independent_sites(data, test):
    """The log-likelihood of each test sequence under the others' frequencies at each site."""
    one_hot = pd.get_dummies(data.X).to_numpy(np.float32)
    counts = (data.sample_weight[~test] @ one_hot[~test] + 0.5).reshape(data.X.shape[1], -1)
    return one_hot[test] @ np.log(counts / counts.sum(axis=1, keepdims=True)).ravel()


def lattice():
    data = read(data_dir() / "files/Lattice_Proteins_MSA.fasta")
    folding = np.loadtxt(data_dir() / "files/Lattice_Proteins_pnat.txt")
    test = held_out(data.families)
    weights = data.sample_weight[~test]
    model, seconds = timed(
        RBM(random_state=0).fit, data.X[~test], sample_weight=weights, families=data.families[~test]
    )
    independent = independent_sites(data, test)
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
    run_parts(__doc__, imputation, gaps, hidden_units, lattice, ww_domain, classifier)
