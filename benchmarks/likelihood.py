"""Test likelihoods with default settings, and whether log Z and the samples can be trusted."""

import numpy as np
from common import data_dir, density, header, row, run_parts, timed
from scipy.linalg import block_diag
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import partita
from partita import RBM, UnreliableEstimateError
from partita.data.files import read

# Hidden Chow-Liu trees: the better of the logs in UCLA-StarAI/Tractable-PC-Regularization and
# Table 2 of Suresh et al., "A Compositional Theory of Curvature in Probabilistic Circuits".
HCLT = {
    "nltcs": 6.00, "msnbc": 6.06, "kdd": 2.18, "plants": 12.67, "baudio": 39.62,
    "pumsb_star": 22.75, "dna": 79.06, "msweb": 9.73, "book": 33.83, "cr52": 86.26,
    "c20ng": 151.99, "ad": 16.07,
}  # fmt: skip
COLUMNS = "Set", "Test NLL", "Bounds", "To beat", "Hidden units", "Fit", "log Z"


def score_row(name, to_beat, with_valid=False, **params):
    data = density(name)
    train = np.vstack([data["train"], data["valid"]]) if with_valid else data["train"]
    rbm, fitting = timed(RBM(random_state=0, **params).fit, train)
    settling = timed(rbm.log_partition)[1]
    try:
        score = rbm.log_likelihood(data["test"])
        value = f"{-score.value:.3f}"
    except UnreliableEstimateError as error:
        score, value = error, "not settled"
    bounds = "exact" if score.lower == score.upper else f"{-score.upper:.3f} to {-score.lower:.3f}"
    title = ", ".join([name, *(f"{key}={given}" for key, given in params.items())])
    row(title, value, bounds, to_beat, rbm.n_components_, f"{fitting:.0f} s", f"{settling:.0f} s")


def twelve():
    header(*COLUMNS)
    for name, to_beat in HCLT.items():
        score_row(name, f"{to_beat:.2f}")


def grouped():
    score_row("adult", 13.3)
    score_row("connect4", 12.5)


def caltech():
    score_row("caltech101_silhouettes", 107.8)


def mnist():
    score_row("binarized_mnist", 86.34, with_valid=True, n_components=500)


def mnist_best():
    score_row("binarized_mnist", 85.0, with_valid=True, effort="best")


def hard_models():
    header("Model", "Rows given", "Seed", "log Z", "Time")
    rows = density("pumsb_star")["train"]
    cases = [
        (f"hidden_mode_{n}.npz", X, seed)
        for n in (18, 256)
        for X in (None, rows)
        for seed in (1, 2)
    ]
    for name, X, seed in [*cases, ("mnistvh_CD25.mat", None, 1)]:
        rbm = partita.load(data_dir() / "models" / name)
        estimate, seconds = timed(rbm.log_partition, "ais", X=X, random_state=seed)
        row(name, "no" if X is None else "yes", seed, estimate, f"{seconds:.1f} s")


def calibration(n_models=40, n_blocks=8):
    """Shuffled products of small trained RBMs, whose log Z is the sum of the blocks' own."""
    rng, pool = np.random.default_rng(0), []
    for name in ("nltcs", "plants", "pumsb_star", "dna", "baudio", "ocr_letters"):
        rows = density(name)["train"][:2000]
        for seed in range(4):
            columns = rng.permutation(rows.shape[1])[:40]
            pool.append(RBM(12, n_iter=40, k=5, random_state=seed).fit(rows[:, columns]))
    held, widths, errors, unreliable, times = 0, [], [], 0, []
    for seed in range(n_models):
        blocks = [pool[n] for n in rng.choice(len(pool), n_blocks, replace=False)]
        weights = block_diag(*(block.components_.T for block in blocks))
        b = np.concatenate([block.intercept_visible_ for block in blocks])
        c = np.concatenate([block.intercept_hidden_ for block in blocks])
        v, h = rng.permutation(len(b)), rng.permutation(len(c))
        estimate, seconds = timed(
            RBM.from_weights(weights[v][:, h], b[v], c[h]).log_partition, random_state=seed
        )
        truth = sum(block.log_partition("exact").value for block in blocks)
        held += estimate.lower <= truth <= estimate.upper
        unreliable += not estimate.reliable
        widths.append(estimate.upper - estimate.lower)
        errors.append((estimate.value - truth) / estimate.stderr)
        times.append(seconds)
    header(
        "Models", "Bounds hold", "Not reliable", "Median width", "RMS error / stderr", "Median time"
    )
    rms = np.sqrt(np.mean(np.square(errors)))
    row(
        n_models,
        held,
        unreliable,
        f"{np.median(widths):.3f}",
        f"{rms:.2f}",
        f"{np.median(times):.1f} s",
    )


def genomes():
    rows = np.asarray(read(data_dir() / "files/805_SNP_1000G_real.hapt.zip", drop=[0, 1]).X)
    rbm, fitting = timed(RBM(random_state=0).fit, rows)
    (samples, diagnostics), sampling = timed(rbm.sample, 5000, return_diagnostics=True)
    plane = PCA(2, random_state=0).fit(rows)
    header("Clusters", "Data, %", "Samples, %", "Largest gap")
    for n_clusters in (3, 4, 5):
        clusters = KMeans(n_clusters, n_init=10, random_state=0).fit(plane.transform(rows))
        ours, theirs = (
            100 * np.bincount(clusters.predict(plane.transform(X)), minlength=n_clusters) / len(X)
            for X in (samples, rows)
        )
        row(n_clusters, theirs.round(1), ours.round(1), f"{abs(ours - theirs).max():.1f}")
    print(f"\nFit {fitting:.0f} s; 5,000 samples {sampling:.0f} s; {diagnostics}")


if __name__ == "__main__":
    run_parts(
        __doc__, twelve, grouped, caltech, mnist, mnist_best, hard_models, calibration, genomes
    )
