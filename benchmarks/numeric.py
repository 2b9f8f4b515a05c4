"""Tables of numbers and photograph patches, by default settings, beside their rivals."""

from functools import cache

import numpy as np
import pandas as pd
from common import data_dir, header, row, run_parts, timed
from scipy.stats import norm, rankdata
from sklearn.datasets import load_sample_images
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
)
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors

from partita import RBM, RBMClassifier

TARGETS = {
    "adult": "income",
    "diamonds": "cut",
    "taxis": "pickup_borough",
    "titanic": "survived",
    "housing": "medianHouseValue",
    "abalone": "Sex",
}
SEEDS = range(3)


@cache
def table(name):
    """The first two thirds of the rows, and the rest."""
    rows = pd.read_csv(data_dir() / "tables" / f"{name}.csv")
    return rows[: 2 * len(rows) // 3], rows[2 * len(rows) // 3 :]


def numeric_columns(rows):
    return [name for name in rows.select_dtypes("number") if rows[name].nunique() > 5]


class Coded:
    """A table as standardised numbers and one-hot labels, for the rivals."""

    def __init__(self, rows):
        self.numeric = numeric_columns(rows)
        self.labels = {n: sorted(rows[n].dropna().unique()) for n in rows if n not in self.numeric}
        self.mean, self.spread = rows[self.numeric].mean(), rows[self.numeric].std()

    def encode(self, rows):
        blocks = [((rows[self.numeric] - self.mean) / self.spread).to_numpy(float)]
        for name, labels in self.labels.items():
            one_hot = rows[name].to_numpy(object)[:, None] == np.array(labels, object)
            blocks.append(np.where(rows[name].isna().to_numpy()[:, None], np.nan, one_hot))
        return np.hstack(blocks)


def tuned_mixture(rows, seed, sizes=(2, 4, 8, 16), floors=(1e-6, 1e-4, 1e-2)):
    """Full covariances, with the size and the floor on the variances chosen on a fifth."""
    cut = 4 * len(rows) // 5
    options = [GaussianMixture(n, reg_covar=f, random_state=seed) for n in sizes for f in floors]
    return max(options, key=lambda mixture: mixture.fit(rows[:cut]).score(rows[cut:])).fit(rows)


def mixture_samples(train, count, seed):
    """From a Gaussian mixture on normal scores, mapped back through each column's quantiles."""
    coded, rng = Coded(train), np.random.default_rng(seed)
    codes = train.assign(**{n: pd.Index(v).get_indexer(train[n]) for n, v in coded.labels.items()})
    order = rng.permutation(len(codes))  # Ties are broken at random.
    scores = norm.ppf(rankdata(codes.to_numpy(float)[order], "ordinal", axis=0) / (len(codes) + 1))
    ranks = norm.cdf(tuned_mixture(scores, seed, floors=[1e-4]).sample(count)[0]) * len(train)
    ranks = rng.permutation(ranks.astype(int).clip(0, len(train) - 1))
    return pd.DataFrame({n: np.sort(train[n].to_numpy())[ranks[:, j]] for j, n in enumerate(train)})


def discriminator_auc(coded, samples, test):
    X, y = np.vstack([coded.encode(samples), coded.encode(test)]), np.repeat([0, 1], len(test))
    trees = HistGradientBoostingClassifier(max_iter=60, max_leaf_nodes=15, random_state=0)
    return cross_val_score(trees, X, y, cv=3, scoring="roc_auc").mean()


def share_nearer_training(coded, samples, train, test):
    """Against as many training rows as there are test rows; 0.5 is ideal."""
    ours, theirs = (
        NearestNeighbors(n_neighbors=1).fit(coded.encode(rows)).kneighbors(coded.encode(samples))[0]
        for rows in (train[: len(test)], test)
    )
    return np.mean(ours < theirs) + np.mean(ours == theirs) / 2


def compare(measure, names, *titles):
    """A row for each table and one of means, each cell a mean over the seeds."""
    header("Table", *titles)
    results = []
    for name in names:
        results.append([measure(name, seed) for seed in SEEDS])
        row(name, *(f"{value:.3f}" for value in np.mean(results[-1], axis=0)))
    row("Mean", *(f"{value:.3f}" for value in np.nanmean(results, axis=(0, 1))))
    row("Each seed", *(", ".join(f"{v:.3f}" for v in own) for own in np.nanmean(results, axis=0).T))


def synthesis():
    def measure(name, seed):
        (train, test), model = table(name), RBM(random_state=seed)
        coded, seconds = Coded(train), timed(model.fit, train)[1]
        samples, sampling = timed(model.sample, len(test))
        rival = discriminator_auc(coded, mixture_samples(train, len(test), seed), test)
        nearer = share_nearer_training(coded, samples, train, test)
        return rival, discriminator_auc(coded, samples, test), nearer, seconds, sampling

    compare(measure, TARGETS, "AUC, mixture", "AUC", "Nearer training", "Fit, s", "Sample, s")


def imputed_by_trees(coded, holed, seed):
    """Each column from the others in turn, by 20 extra trees, for three rounds."""
    filled = holed.fillna(holed.mode().iloc[0].to_dict() | coded.mean.to_dict())
    for name in list(holed) * 3:
        gaps, others = holed[name].isna(), filled.drop(columns=name)
        kind = ExtraTreesRegressor if name in coded.numeric else ExtraTreesClassifier
        X, trees = Coded(others).encode(others), kind(20, random_state=seed)
        filled.loc[gaps, name] = trees.fit(X[~gaps], filled[name][~gaps]).predict(X[gaps])
    return filled


def imputation(share=0.15):
    def measure(name, seed):
        whole = table(name)[0]
        hidden = pd.DataFrame(np.random.default_rng(seed).random(whole.shape) < share)
        hidden.columns, coded = whole.columns, Coded(whole)
        holed, numeric, labelled = whole.mask(hidden), coded.numeric, list(coded.labels)

        def errors(filled):
            misses = ((filled[numeric] - whole[numeric]) / coded.spread).where(hidden[numeric])
            hits = (filled[labelled] == whole[labelled]).to_numpy()[hidden[labelled].to_numpy(bool)]
            return ((misses**2).mean() ** 0.5).mean(), hits.mean() if labelled else np.nan

        rival = errors(imputed_by_trees(coded, holed, seed))
        model, fitting = timed(RBM(random_state=seed).fit, holed)
        filled, seconds = timed(model.impute, holed)
        draws = np.array([copy[numeric] for copy in model.impute(holed, n_draws=99)], float)
        truth, rng = whole[numeric].to_numpy(float), np.random.default_rng(seed)
        # The true value's rank among the draws, with ties broken at random.
        ranks = (draws < truth).sum(axis=0) + rng.integers(1 + (draws == truth).sum(axis=0))
        covered = ((ranks >= 5) & (ranks < 95))[hidden[numeric].to_numpy(bool)].mean()
        ours = errors(filled)
        return rival[0], ours[0], rival[1], ours[1], covered, fitting, seconds

    titles = "RMSE, trees", "RMSE", "Labels, trees", "Labels", "90% covers", "Fit, s", "Impute, s"
    compare(measure, TARGETS, *titles)


def density():
    def measure(name, seed):
        train, test = table(name)
        rows = pd.concat([train, test])[numeric_columns(train)].to_numpy(float)
        spacings = [np.median(np.diff(np.unique(column))) for column in rows.T]
        rows = rows + spacings * np.random.default_rng(seed).uniform(-0.5, 0.5, rows.shape)
        rows = (rows - rows[: len(train)].mean(axis=0)) / rows[: len(train)].std(axis=0)
        train, test = np.split(rows, [len(train)])
        rivals = GaussianMixture().fit(train), tuned_mixture(train, seed)
        ours, seconds = timed(RBM(random_state=seed).fit(train).score, test)
        return *(rival.score(test) for rival in rivals), ours, seconds

    names = "diamonds", "taxis", "housing", "abalone"
    compare(measure, names, "One Gaussian", "Gaussian mixture", "Partita", "Score, s")


def classification():
    def measure(name, seed):
        (train, test), target = table(name), TARGETS[name]
        y, y_test = train[target], test[target]
        if y.nunique() > 5:
            y, y_test = y > y.median(), y_test > y.median()
        train, test = train.drop(columns=target), test.drop(columns=target)
        coded, trees = Coded(train), HistGradientBoostingClassifier(random_state=seed)
        rival = trees.fit(coded.encode(train), y).score(coded.encode(test), y_test)
        model, seconds = timed(RBMClassifier(random_state=seed).fit, train, y)
        return np.mean(y_test == y.mode()[0]), rival, model.score(test, y_test), seconds

    compare(measure, TARGETS, "Commonest", "Gradient boosting", "Partita", "Fit, s")


def photograph_patches(whitened, seed):
    """24,000 grey 8 x 8 patches, of which 20,000 train."""
    rng, greys = np.random.default_rng(seed), [p.mean(axis=2) for p in load_sample_images().images]
    parts = [extract_patches_2d(g, (8, 8), max_patches=12_000, random_state=seed) for g in greys]
    rows = rng.permutation(np.concatenate(parts).reshape(-1, 64))
    rows = (rows + rng.uniform(0, 1, rows.shape)) / 256
    if whitened:
        rows -= rows.mean(axis=1, keepdims=True)
        rows /= np.sqrt(rows.var(axis=1, keepdims=True) + 10 / 255**2)
        values, axes = np.linalg.eigh(np.cov(rows[:20_000].T))
        rows = rows @ axes / np.sqrt(values + 0.01) @ axes.T + rng.normal(0, 0.1, rows.shape)
    return np.split(rows, [20_000])


def patches():
    def measure(name, seed):
        train, test = photograph_patches(name == "whitened", seed)
        rivals = (GaussianMixture(n, random_state=seed).fit(train).score(test) for n in (1, 10))
        model, fitting = timed(RBM(visible="numeric", random_state=seed).fit, train)
        log_z, scoring = timed(model.log_partition)
        ours = -model.free_energy(test).mean() - log_z.value
        return *rivals, ours, log_z.reliable, fitting, scoring

    titles = "One Gaussian", "10 Gaussians", "Partita", "Share settled", "Fit, s", "log Z, s"
    compare(measure, ("whitened", "raw"), *titles)


def many_rows(n_rows=100_000):
    """Housing's rows, drawn again with a little noise."""
    rng, rows = np.random.default_rng(0), table("housing")[0].to_numpy()
    rows = rows[rng.integers(len(rows), size=n_rows)]
    rows = rows + rng.normal(0, 0.1, rows.shape) * rows.std(axis=0)
    header("Rows", "Fit")
    row(n_rows, f"{timed(RBM(random_state=0).fit, rows)[1]:.0f} s")


if __name__ == "__main__":
    run_parts(__doc__, synthesis, imputation, density, classification, patches, many_rows)
